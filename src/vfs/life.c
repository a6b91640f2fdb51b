/* Making and freeing a vfs, and watching it. */
#include "io/lock.h"
#include "output/layout.h"
#include "vfs/live/names.h"

static void handle_free(gpointer data)
{
    TmHandle *handle = data;
    tm_blob_done(handle->held);
    g_clear_pointer(&handle->listing, g_array_unref);
    g_free(handle);
}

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
        .handles = g_hash_table_new_full(NULL, NULL, handle_free, NULL),
        .removed = tm_removed_new(),
        .changed = PTHREAD_COND_INITIALIZER,
        .model = config->output ? config->output->layout->model : NULL,
        .looking = PTHREAD_MUTEX_INITIALIZER,
    };
    tm_cond_init(&vfs->freed);
    vfs->tree = tm_tree_new(vfs->origins, config->names, config->tree, error);
    if (!vfs->tree)
        g_clear_pointer(&vfs, tm_vfs_free);
    else if (config->output && vfs->model)
        tm_live_add_companions(vfs, config->output->layout);
    return vfs;
}

void tm_vfs_free(TmVfs *vfs)
{
    tm_expire_shown(vfs);
    g_hash_table_unref(vfs->handles);
    g_list_free(vfs->writing);
    g_free(vfs->taken_away);
    tm_removed_clear(&vfs->removed);
    g_clear_pointer(&vfs->tree, tm_tree_free);
    g_clear_pointer(&vfs->own_layout, tm_layout_free);
    g_clear_error(&vfs->problem);
    tm_origins_free(vfs->origins);
    g_free((void *)vfs->aliases.tensors);
    g_free(vfs->aliases.metadata);
    g_free(vfs);
}

TmActivity tm_vfs_activity(TmVfs *vfs)
{
    TM_LOCKED(vfs);
    return (TmActivity){g_list_length(vfs->writing),
                        vfs->moving ? 0 : g_get_monotonic_time() - vfs->changed_at};
}

uint64_t tm_vfs_changes(const TmVfs *vfs)
{
    return vfs->changes;
}

void tm_vfs_watch(TmVfs *vfs, uint64_t seen, const atomic_bool *stop)
{
    TM_LOCKED(vfs);
    while (vfs->changes == seen && !*stop)
        pthread_cond_wait(&vfs->changed, &vfs->lock);
}

void tm_vfs_rouse(TmVfs *vfs)
{
    TM_LOCKED(vfs);
    pthread_cond_broadcast(&vfs->changed);
}
