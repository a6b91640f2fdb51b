/* The parts of a vfs, each of which owns its state. For this layer alone.
 *
 * `lock` guards the tree and all below it in the struct, with their nodes, blobs and handles. It is never
 * held while a payload moves. Functions of this layer expect it held, but for those named tm_vfs_*. */
#pragma once

#include "vfs/gate.h"
#include "vfs/handle.h"
#include "vfs/removed.h"
#include "vfs/vfs.h"

/* What an archive that has replaced the source calls the origins. */
typedef struct {
    const char **tensors; /* by their index in the source; NULL for one that it lacks */
    bool *metadata;       /* by component: whether it has the source's */
} TmAliases;

static inline void tm_aliases_clear(TmAliases *aliases)
{
    g_free((void *)aliases->tensors);
    g_free(aliases->metadata);
}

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
    TmStage *stage; /* NULL: read-only */
    TmGate *gate;
    TmHandles *handles;
    TmRemoved *removed;
    TmLayout *layout;       /* of the live model, from its first laying out */
    TmPlan *shown_plan;     /* that it shows, until the next change */
    GHashTable *shown_made; /* the shards and indexes of that: TmNewFile by path */
    TmAliases aliases;      /* for the journal's base; empty while that is the source */
};

static inline void tm_lock(TmVfs *vfs)
{
    pthread_mutex_lock(&vfs->lock);
}

static inline void tm_unlock(TmVfs *vfs)
{
    pthread_mutex_unlock(&vfs->lock);
}

/* Holds the lock to the end of the block. */
typedef TmVfs TmLocked;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmLocked, tm_unlock)
#define TM_LOCKED(vfs) G_GNUC_UNUSED g_autoptr(TmLocked) locked = (tm_lock(vfs), (vfs))

/* Deletes the files of blobs that were let go. Call it with the lock released. */
void tm_reap(TmVfs *vfs);

/* Reaps at the end of the block. It goes before TM_LOCKED, wherever a blob may be let go. */
typedef TmVfs TmReaping;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmReaping, tm_reap)
#define TM_REAPING(vfs) G_GNUC_UNUSED g_autoptr(TmReaping) reaping = (vfs)

/* Lets go of `shown_plan`, and so of the versions that no open shard holds. */
void tm_expire_shown(TmVfs *vfs);

/* Waits until a change may begin, and for a file's earlier change if `node` is not NULL. */
int tm_begin_change(TmVfs *vfs, TmNode *node);

/* Logs the error under the node's path and returns its errno. */
int tm_node_failure(TmVfs *vfs, const TmNode *node, const GError *error);
