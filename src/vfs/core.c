#include "vfs/core.h"

TmVfs *tm_vfs_new(const TmVfsConfig *config, const TmCheckpoint *source, TmStage *stage, TmLog *log,
                  GError **error)
{
    TmVfs *vfs = g_new(TmVfs, 1);
    *vfs = (TmVfs){
        .config = *config,
        .source = source,
        .origins = tm_origins_new(source, config->style),
        .log = log,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .stage = stage,
        .gate = tm_gate_new(&vfs->lock),
        .handles = tm_handles_new(),
        .removed = tm_removed_new(),
        .covered = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    vfs->tree = tm_tree_new(vfs->origins, config->names, config->tree, error);
    if (!vfs->tree)
        g_clear_pointer(&vfs, tm_vfs_free);
    return vfs;
}

void tm_vfs_free(TmVfs *vfs)
{
    if (vfs->watcher.free)
        vfs->watcher.free(vfs->watcher.data);
    g_hash_table_unref(vfs->covered);
    tm_handles_free(vfs->handles);
    tm_removed_free(vfs->removed);
    g_clear_pointer(&vfs->tree, tm_tree_free);
    tm_origins_free(vfs->origins);
    tm_gate_free(vfs->gate);
    tm_aliases_clear(&vfs->aliases);
    g_free(vfs);
}

void tm_reap(TmVfs *vfs)
{
    if (!vfs->stage)
        return;
    if (vfs->watcher.review)
        vfs->watcher.review(vfs->watcher.data);
    if (tm_blobs_many_waiting(vfs->stage->blobs)) {
        TM_LOCKED(vfs);
        /* The next sync tries again, and has someone to tell. */
        (void)tm_stage_sync(vfs->stage, &vfs->lock, NULL);
    }
    tm_blobs_reap(vfs->stage->blobs);
}

int tm_begin_change(TmVfs *vfs, TmNode *node)
{
    if (!vfs->stage)
        return EROFS;
    tm_gate_pass(vfs->gate, node ? &tm_node_detail(vfs->tree, node)->busy : NULL);
    g_autoptr(GError) error = NULL;
    return tm_stage_catch_up(vfs->stage, &error) ? 0 : tm_log_failure(vfs->log, NULL, error);
}

int tm_node_failure(TmVfs *vfs, const TmNode *node, const GError *error)
{
    g_autofree char *path = tm_node_path(node, NULL);
    return tm_log_failure(vfs->log, path, error);
}

TmActivity tm_vfs_activity(TmVfs *vfs)
{
    TM_LOCKED(vfs);
    return (TmActivity){tm_handles_writers(vfs->handles), tm_gate_quiet(vfs->gate)};
}

uint64_t tm_vfs_changes(const TmVfs *vfs)
{
    return tm_gate_changes(vfs->gate);
}

void tm_vfs_watch(TmVfs *vfs, uint64_t seen, const atomic_bool *stop)
{
    TM_LOCKED(vfs);
    tm_gate_watch(vfs->gate, seen, stop);
}

void tm_vfs_rouse(TmVfs *vfs)
{
    TM_LOCKED(vfs);
    tm_gate_rouse(vfs->gate);
}
