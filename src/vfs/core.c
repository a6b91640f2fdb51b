#include "vfs/core.h"

void tm_reap(TmVfs *vfs)
{
    if (!vfs->stage)
        return;
    if (tm_blobs_many_waiting(vfs->stage->blobs)) {
        TM_LOCKED(vfs);
        /* The next sync tries again, and has someone to tell. */
        (void)tm_stage_sync(vfs->stage, &vfs->lock, NULL);
    }
    tm_blobs_reap(vfs->stage->blobs);
}

void tm_expire_shown(TmVfs *vfs)
{
    g_clear_pointer(&vfs->shown_made, g_hash_table_unref);
    g_clear_pointer(&vfs->shown_plan, tm_plan_drop);
}

int tm_begin_change(TmVfs *vfs, TmNode *node)
{
    if (!vfs->stage)
        return EROFS;
    tm_gate_pass(vfs->gate, node ? &tm_node_detail(vfs->tree, node)->busy : NULL);
    tm_expire_shown(vfs);
    g_autoptr(GError) error = NULL;
    return tm_stage_catch_up(vfs->stage, &error) ? 0 : tm_log_failure(vfs->log, NULL, error);
}

int tm_node_failure(TmVfs *vfs, const TmNode *node, const GError *error)
{
    g_autofree char *path = tm_node_path(node, NULL);
    return tm_log_failure(vfs->log, path, error);
}
