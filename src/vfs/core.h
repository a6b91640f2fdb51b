/* The state that the files of this layer share.
 *
 * Lock order: publish_lock, then lock. `lock` guards everything here that has no other note, and
 * is never held while a payload moves. Functions of this layer's inner headers expect it held. */
#pragma once

#include "output/output.h"
#include "stage/journal.h"
#include "vfs/vfs.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct TmBlob TmBlob;
typedef struct TmNode TmNode;
typedef struct TmPlan TmPlan;

/* The source's metadata as a file's origin. It is a tensor with no type. */
typedef struct {
    TmTensor tensor;
    GBytes *text;
} TmMetadataOrigin;

/* What a file holds: its blob if it has one, or else its origin. Where the blob is no good, the
 * archive gets the spare, or else the origin. */
typedef struct {
    const TmTensor *origin;
    TmBlob *blob;
    TmBlob *spare;
    const TmDtype *replaces;
} TmContent;

typedef struct {
    mode_t mode;
    uid_t uid;
    gid_t gid;
    struct timespec atime;
    struct timespec mtime;
    struct timespec ctime;
} TmAttrs;

struct TmHandle {
    TmNode *node;
    bool writes;
    int error;       /* of the first failed write */
    TmBlob *held;    /* whose descriptor it keeps open */
    uint64_t found;  /* the number of the blob that was complete when it opened, or 0 */
    uint64_t run;    /* how far it has written from the start without a gap */
    GArray *listing; /* of a folder: inode numbers */
};

typedef enum { TM_BASE_NONE, TM_BASE_SOURCE, TM_BASE_OUTPUT } TmBaseKind;

/* What the journal's changes apply to. */
typedef struct {
    TmBaseKind kind;
    uint64_t stamp;
    uint64_t command; /* a hash of the sources' paths */
    bool tree;
    bool existed;          /* the output was there before the first mount */
    uint64_t output_stamp; /* as we last saw or left it */
} TmBase;

struct TmVfs {
    /* Fixed once open. */
    const TmVfsConfig *config;
    TmCheckpoint *source;
    TmOutput *output;
    char *staged; /* the folder of blobs */
    GArray *metadata_origins;
    TmAttrs defaults;
    bool resumed;
    bool erasable; /* the work folder was made by this mount */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    TmNames names;
    TmArena arena;
    GPtrArray *nodes;    /* by inode number; NULL once gone */
    GHashTable *entries; /* nodes, by parent and name */
    GHashTable *handles;
    GHashTable *removed; /* path -> the TmContent that a new file there would replace */
    char *removed_blob;  /* the one such path whose content may hold a blob */
    GPtrArray *doomed;   /* files to delete once the lock is released */
    GQueue messages;
    uint64_t last_blob;
    TmJournal journal;
    TmBase base;
    const char **stored_as; /* in place, once published: by source index, each tensor's name now */
    bool metadata_stored;   /* and whether the output still has the source's metadata */
    unsigned writers;
    unsigned busy; /* changes that are moving bytes */
    bool gate;     /* new changes wait */
    bool unsynced; /* a last publish skipped syncing the blobs */
    bool publishing;
    atomic_uint_fast64_t changes;
    int64_t changed_at;

    /* Changed under both locks. */
    pthread_mutex_t publish_lock;
    TmPlan *published; /* NULL: the source */
    TmPlan *reported;  /* likewise, as of the last report */
    bool in_sync;      /* the output holds `published` */
    bool has_published;
    bool finished;

    pthread_t autosaver;
    pthread_cond_t autosave_wake;
    bool autosave_running;
    atomic_uint autosave_holds;
};

void tm_lock(TmVfs *vfs);

/* Also deletes the doomed files, which can take long. */
void tm_unlock(TmVfs *vfs);

/* Holds the lock to the end of the block. */
typedef TmVfs TmLocked;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmLocked, tm_unlock)
#define TM_LOCKED(vfs) G_GNUC_UNUSED g_autoptr(TmLocked) locked = (tm_lock(vfs), (vfs))

void tm_log(TmVfs *vfs, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Logs the error under the path (or NULL) and returns its errno. */
int tm_log_failure(TmVfs *vfs, const char *path, const GError *error);

/* Waits until a change may begin, and for a file's earlier change if `node` is not NULL. */
int tm_begin_change(TmVfs *vfs, const TmNode *node);

/* Between these the tree stands still even while the lock is released. Needs publish_lock. */
void tm_close_gate(TmVfs *vfs);
void tm_open_gate(TmVfs *vfs);

struct timespec tm_now(void);
