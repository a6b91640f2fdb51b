/* The operations on the tree that a mount shows, with no knowledge of FUSE.
 *
 * Every function may be called from any thread. The operations return 0 or a positive errno, and
 * put the cause of an unexpected failure in the log. Nodes are named by inode numbers, which are
 * never used twice. */
#pragma once

#include "output/cast.h"
#include "output/state.h"
#include "stage/stage.h"
#include "vfs/tree.h"

#include <stdatomic.h>
#include <sys/statvfs.h>

typedef struct TmVfs TmVfs;
typedef struct TmHandle TmHandle;

typedef struct {
    TmNpyStyle style;
    bool tree;
    const TmCasts *casts; /* may be NULL */
    TmLayoutOptions layout;
    const TmOutput *output;   /* with its layout; or NULL */
    const char *const *names; /* as for tm_tree_new, and used only at the start */
} TmVfsConfig;

/* It is read-only if `stage` is NULL. The source, the stage and the log must outlive it. */
TmVfs *tm_vfs_new(const TmVfsConfig *config, const TmCheckpoint *source, TmStage *stage, TmLog *log,
                  GError **error);

/* Deletes no blob's file. */
void tm_vfs_free(TmVfs *vfs);

/* The live model ------------------------------------------------------------------------- */

/* Finds the companions now, and not at the first look: for a mount that is about to hide them. With `check`,
 * it fails if a --companion that serves only the live model matches nothing. */
bool tm_vfs_prepare_live(TmVfs *vfs, bool check, GError **error);

/* Whether a look into it may need other requests to be served meanwhile: for what mappings hold back, or as
 * the source's folder may hold the mount point. */
bool tm_vfs_look_may_wait(TmVfs *vfs);

/* Whether only the kernel changes what this name leads to. A companion has two names, and comes and goes. */
bool tm_vfs_name_lasts(const TmVfs *vfs, TmIno parent, const char *name, bool folder);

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

/* Opens a file or a folder. `flags` are those of open(2). `caller` is 0 if unknown. */
int tm_vfs_open(TmVfs *vfs, TmIno ino, int flags, pid_t caller, TmOpened *opened);
int tm_vfs_read(TmVfs *vfs, TmHandle *handle, size_t size, uint64_t offset, TmSlice *slice);

/* For a thread with nothing to do: prepares the read that will probably come next. */
void tm_vfs_read_ahead(TmVfs *vfs);

/* `paged` is for the pages of a mapping, whose writer sees no error. A failure sticks to the handle. */
int tm_vfs_write(TmVfs *vfs, TmHandle *handle, const void *data, size_t size, uint64_t offset, bool paged);
int tm_vfs_allocate(TmVfs *vfs, TmHandle *handle, uint64_t offset, uint64_t size, bool keep_size);
int tm_vfs_flush(TmVfs *vfs, TmHandle *handle, pid_t caller);

/* Makes the file's contents, and every name so far, survive a power cut. */
int tm_vfs_fsync(TmVfs *vfs, TmHandle *handle);
void tm_vfs_release(TmVfs *vfs, TmHandle *handle);

/* The files that may be mapped for writing, as an array of TmIno. */
GArray *tm_vfs_mappable(TmVfs *vfs);

/* An unmount can swallow the last releases. `all` says that no file can have been open. */
void tm_vfs_release_writers(TmVfs *vfs, bool all);

/* Activity -------------------------------------------------------------------------------- */

typedef struct {
    unsigned writers; /* handles */
    int64_t quiet;    /* microseconds since the last change, or the last writer */
} TmActivity;

TmActivity tm_vfs_activity(TmVfs *vfs);

/* How many changes there have been. It takes no lock. */
uint64_t tm_vfs_changes(const TmVfs *vfs);

/* About the size that an archive would have. */
double tm_vfs_bytes(TmVfs *vfs);

/* Sleeps until there have been more changes than `seen`, or it is roused with *stop set. */
void tm_vfs_watch(TmVfs *vfs, uint64_t seen, const atomic_bool *stop);
void tm_vfs_rouse(TmVfs *vfs);
