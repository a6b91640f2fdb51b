/* Making and freeing a vfs, and watching it. */
#include "output/layout.h"
#include "vfs/live/names.h"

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
        .model = config->output ? config->output->layout->model : NULL,
        .looking = PTHREAD_MUTEX_INITIALIZER,
    };
    vfs->tree = tm_tree_new(vfs->origins, config->names, config->tree, error);
    if (!vfs->tree)
        g_clear_pointer(&vfs, tm_vfs_free);
    else if (vfs->model)
        tm_live_add_companions(vfs, config->output->layout);
    return vfs;
}

void tm_vfs_free(TmVfs *vfs)
{
    tm_expire_shown(vfs);
    tm_handles_free(vfs->handles);
    tm_removed_free(vfs->removed);
    g_clear_pointer(&vfs->tree, tm_tree_free);
    g_clear_pointer(&vfs->own_layout, tm_layout_free);
    g_clear_error(&vfs->problem);
    tm_origins_free(vfs->origins);
    tm_gate_free(vfs->gate);
    tm_aliases_clear(&vfs->aliases);
    g_free(vfs);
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
