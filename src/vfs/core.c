#include "vfs/core.h"

/* Once this much space waits to be freed, it is worth a sync. */
enum { MANY_BYTES = 1 << 20 };

void tm_unlock_and_reap(TmVfs *vfs)
{
    /* If it fails, the next sync tries again, and has someone to tell. */
    if (vfs->stage && vfs->stage->blobs.waiting_bytes >= MANY_BYTES)
        (void)tm_stage_sync(vfs->stage, &vfs->lock, NULL);
    GSList *doomed = vfs->stage ? g_steal_pointer(&vfs->stage->blobs.doomed) : NULL;
    tm_unlock(vfs);
    if (doomed)
        tm_blobs_reap(&vfs->stage->blobs, doomed);
}

void tm_free_places(TmVfs *vfs)
{
    if (!vfs->stage->blobs.piles.limit || !vfs->stage->blobs.waiting)
        return;
    (void)tm_stage_sync(vfs->stage, &vfs->lock, NULL);
    tm_unlock_and_reap(vfs);
    tm_lock(vfs);
}

void tm_pause(TmVfs *vfs, bool still)
{
    vfs->pauses++;
    while (still && vfs->moving)
        pthread_cond_wait(&vfs->freed, &vfs->lock);
}

void tm_proceed(TmVfs *vfs)
{
    vfs->pauses--;
    pthread_cond_broadcast(&vfs->freed);
}

void tm_await_turn(TmVfs *vfs, TmNode *node)
{
    while (vfs->pauses || (node && tm_node_detail(vfs->tree, node)->busy))
        pthread_cond_wait(&vfs->freed, &vfs->lock);
}

int tm_begin_change(TmVfs *vfs, TmNode *node)
{
    if (!vfs->stage)
        return EROFS;
    tm_await_turn(vfs, node);
    vfs->changes++;
    vfs->changed_at = g_get_monotonic_time();
    pthread_cond_broadcast(&vfs->changed);
    tm_expire_shown(vfs);
    g_autoptr(GError) error = NULL;
    return tm_stage_catch_up(vfs->stage, &error) ? 0 : tm_log_failure(vfs->log, NULL, error);
}

void tm_expire_shown(TmVfs *vfs)
{
    g_clear_pointer(&vfs->shown_made, g_hash_table_unref);
    g_clear_pointer(&vfs->shown_plan, tm_plan_drop);
}

bool tm_handle_use(TmHandle *handle, TmBlob *blob, GError **error)
{
    if (!tm_blob_use(blob, error))
        return false;
    if (handle && handle->held != blob && tm_blob_use(blob, NULL)) {
        tm_blob_done(handle->held);
        handle->held = blob;
    }
    return true;
}

int tm_node_failure(TmVfs *vfs, const TmNode *node, const GError *error)
{
    g_autofree char *path = tm_node_path(node, NULL);
    return tm_log_failure(vfs->log, path, error);
}
