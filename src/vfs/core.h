/* What the parts of a vfs share. For this layer alone.
 *
 * `lock` guards the tree and all below it in the struct, with their nodes, blobs and handles. It is never
 * held while a payload moves. Functions of this layer expect it held, but for those named tm_vfs_*. */
#pragma once

#include "vfs/handle.h"
#include "vfs/removed.h"
#include "vfs/vfs.h"

/* What an archive that has replaced the source calls the origins. */
typedef struct {
    const char **tensors; /* by their index in the source; NULL for one that it lacks */
    bool *metadata;       /* by component: whether it has the source's */
} TmAliases;

struct TmVfs {
    TmVfsConfig config;
    const TmCheckpoint *source;
    TmOrigins *origins;
    TmLog *log;
    const TmModel *model; /* of a folder output, whose companions may be written; or NULL */

    pthread_mutex_t looking; /* held while the live model is laid out. It comes before `lock` */
    TmLayout *own_layout;    /* of that, unless the output is a folder */
    GError *problem;         /* why it can have none */

    pthread_mutex_t lock;
    TmTree *tree;
    TmStage *stage;      /* NULL: read-only */
    GHashTable *handles; /* all that are open */
    GList *writing;      /* those of them that write */
    TmRemoved removed;
    char *taken_away;       /* the companion that was last removed or renamed by its name in the root */
    TmAliases aliases;      /* for the journal's base; empty while that is the source */
    TmLayout *layout;       /* of the live model, from its first laying out */
    TmPlan *shown_plan;     /* that it shows, until the next change */
    GHashTable *shown_made; /* the shards and indexes of that: TmNewFile by path */

    atomic_uint_fast64_t changes;
    int64_t changed_at; /* or when a writer last went */
    unsigned pauses;
    unsigned moving;      /* changes that have released the lock, each with its node busy */
    pthread_cond_t freed; /* a pause or one of those has ended */
    pthread_cond_t changed;
};

static inline void tm_lock(TmVfs *vfs)
{
    pthread_mutex_lock(&vfs->lock);
}

static inline void tm_unlock(TmVfs *vfs)
{
    pthread_mutex_unlock(&vfs->lock);
}

/* Holds the lock to the end of the block, and then deletes the files of the blobs that were let go. */
typedef TmVfs TmLocked;
void tm_unlock_and_reap(TmVfs *vfs);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmLocked, tm_unlock_and_reap)
#define TM_LOCKED(vfs) G_GNUC_UNUSED g_autoptr(TmLocked) locked = (tm_lock(vfs), (vfs))

/* A file that was removed keeps its place in a pile until the journal is synced. This frees such places now,
 * if it can. It may release the lock. */
void tm_free_places(TmVfs *vfs);

/* As tm_vfs_pause and tm_vfs_proceed. */
void tm_pause(TmVfs *vfs, bool still);
void tm_proceed(TmVfs *vfs);

/* Waits until a change may begin, and for a file's earlier change if `node` is not NULL. */
void tm_await_turn(TmVfs *vfs, TmNode *node);

/* The same, and counts one. Gives 0 or an errno. */
int tm_begin_change(TmVfs *vfs, TmNode *node);

/* Lets go of `shown_plan`, and so of the versions that no open shard holds. */
void tm_expire_shown(TmVfs *vfs);

/* tm_blob_use, after which the handle (or NULL) also keeps the descriptor open for its next call. */
bool tm_handle_use(TmHandle *handle, TmBlob *blob, GError **error);

/* Logs the error under the node's path and returns its errno. */
int tm_node_failure(TmVfs *vfs, const TmNode *node, const GError *error);
