/* The folder that a mount shows, with no knowledge of FUSE.
 *
 * Every function may be called from any thread. The operations return 0 or a positive errno, and
 * put the cause of an unexpected failure in the log. Nodes are named by inode numbers, which are
 * never used twice. */
#pragma once

#include "output/item.h"
#include "tensor/view.h"

#include <cJSON.h>
#include <sys/statvfs.h>

enum { TM_ROOT = 1 };

typedef struct TmVfs TmVfs;
typedef struct TmHandle TmHandle;
typedef uint64_t TmIno;

typedef struct {
    char **sources; /* ends in NULL */
    char *output;   /* NULL: read-only */
    TmNpyStyle style;
    TmCast cast;
    uint64_t max_shard_size;
    bool tree;
    bool salvage;
    bool force;
    void (*log)(const char *message); /* may be NULL */
} TmVfsConfig;

/* Opens the sources and the output, and resumes unpublished work. `config` must outlive it. */
TmVfs *tm_vfs_new(const TmVfsConfig *config, GError **error);

/* Unless tm_vfs_finish succeeded, any changes stay in the work folder for the next mount. */
void tm_vfs_free(TmVfs *vfs);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmVfs, tm_vfs_free)

/* Adds a line to the log and to the status. */
void tm_vfs_log(TmVfs *vfs, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Tells other commands that want the output how to reach us. */
bool tm_vfs_announce(TmVfs *vfs, const char *address, GError **error);

/* Names ----------------------------------------------------------------------------------- */

/* Each successful lookup or make must be answered by a forget. */
int tm_vfs_lookup(TmVfs *vfs, TmIno parent, const char *name, struct stat *st);
void tm_vfs_forget(TmVfs *vfs, TmIno ino, uint64_t count);

/* Makes a file or a folder, as `mode` says. */
int tm_vfs_make(TmVfs *vfs, TmIno parent, const char *name, mode_t mode, uid_t uid, gid_t gid,
                struct stat *st);
int tm_vfs_remove(TmVfs *vfs, TmIno parent, const char *name, bool folder);
int tm_vfs_rename(TmVfs *vfs, TmIno parent, const char *name, TmIno new_parent, const char *new_name,
                  bool replace);

/* Takes an entry and the offset of the next, and returns false if it has no room for it. */
typedef bool TmFiller(const char *name, const struct stat *st, uint64_t next, void *data);

/* Lists an open folder. With `look_up`, entries have all attributes and count as lookups. */
int tm_vfs_list(TmVfs *vfs, TmHandle *handle, uint64_t offset, bool look_up, TmFiller *filler, void *data);

/* Attributes ------------------------------------------------------------------------------ */

enum {
    TM_SET_MODE = 1,
    TM_SET_UID = 2,
    TM_SET_GID = 4,
    TM_SET_SIZE = 8,
    TM_SET_ATIME = 16,
    TM_SET_MTIME = 32,
};

int tm_vfs_getattr(TmVfs *vfs, TmIno ino, struct stat *st);

/* Takes the `fields` from `st` and then fills it in. `handle` may be NULL. */
int tm_vfs_setattr(TmVfs *vfs, TmIno ino, TmHandle *handle, unsigned fields, struct stat *st);

/* The value of one extended attribute or, for a NULL name, the list of their names. */
int tm_vfs_xattr(TmVfs *vfs, TmIno ino, const char *name, GString *out);

int tm_vfs_statfs(TmVfs *vfs, struct statvfs *st);

/* Contents -------------------------------------------------------------------------------- */

typedef struct {
    TmHandle *handle;
    uint64_t size;
    bool unchanged; /* since it was last opened */
    bool first;     /* it has never been opened before */
} TmOpened;

/* Opens a file or a folder. `flags` are those of open(2). */
int tm_vfs_open(TmVfs *vfs, TmIno ino, int flags, TmOpened *opened);
int tm_vfs_read(TmVfs *vfs, TmHandle *handle, size_t size, uint64_t offset, TmSlice *slice);

/* `paged` is for the pages of a mapping, whose writer sees no error. A failure sticks to the handle. */
int tm_vfs_write(TmVfs *vfs, TmHandle *handle, const void *data, size_t size, uint64_t offset, bool paged);
int tm_vfs_allocate(TmVfs *vfs, TmHandle *handle, uint64_t offset, uint64_t size, bool keep_size);
int tm_vfs_flush(TmVfs *vfs, TmHandle *handle);

/* Makes the file's contents, and every name so far, survive a power cut. */
int tm_vfs_fsync(TmVfs *vfs, TmHandle *handle);
void tm_vfs_release(TmVfs *vfs, TmHandle *handle);

/* The files that are open for writing, as an array of TmIno. */
GArray *tm_vfs_open_for_writing(TmVfs *vfs);

/* Publishing ------------------------------------------------------------------------------ */

/* What changed since the last report, as lines that are safe to print. */
typedef struct {
    GString *summary;
    GString *left_out; /* empty unless files were left out */
} TmReport;

void tm_report_clear(TmReport *report);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmReport, tm_report_clear)

/* Publishes if anything changed. `progress` and `report` may be NULL. */
bool tm_vfs_commit(TmVfs *vfs, TmProgress *progress, TmReport *report, GError **error);

/* Publishes ahead of tm_vfs_finish, while a failure can still keep the mount up. */
bool tm_vfs_prepare_finish(TmVfs *vfs, TmProgress *progress, GError **error);

/* Publishes unless `discard`, keeps what was left out, and removes the work folder. No operation
 * may be under way or follow. */
bool tm_vfs_finish(TmVfs *vfs, bool discard, TmReport *report, GError **error);

/* Starts the thread that publishes when the mount is quiet. */
bool tm_vfs_start_autosave(TmVfs *vfs, GError **error);

/* Abandons an autosave under way and allows no other until each hold is given back. */
void tm_vfs_hold_autosave(TmVfs *vfs, bool hold);

/* Returns once no publish is under way. */
void tm_vfs_wait_for_publish(TmVfs *vfs);

/* The fields of `status --json` that the folder knows. */
cJSON *tm_vfs_status(TmVfs *vfs);
