#include "live/core.h"

#include "format/text.h"
#include "vfs/core.h"

/* A snapshot that nobody has open must not keep the disk space of what was overwritten since. */
static void drop_if_past(void *data)
{
    TmLive *live = data;
    pthread_mutex_lock(&live->lock);
    TmSnapshot *past =
        live->present && tm_snapshot_is_past(live->present) ? g_steal_pointer(&live->present) : NULL;
    pthread_mutex_unlock(&live->lock);
    if (past)
        tm_snapshot_unref(past);
}

static void live_free(void *data)
{
    TmLive *live = data;
    tm_inodes_free(live->inodes);
    g_clear_pointer(&live->present, tm_snapshot_unref);
    g_clear_pointer(&live->own_layout, tm_layout_free);
    g_clear_error(&live->problem);
    g_free(live);
}

TmLive *tm_live_new(TmSession *session)
{
    TmLive *live = g_new(TmLive, 1);
    *live = (TmLive){
        .vfs = session->vfs,
        .config = session->config,
        .output = session->output,
        .inodes = tm_inodes_new(session->vfs->source->folder_readers),
        .editing = PTHREAD_MUTEX_INITIALIZER,
        .taking = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    live->vfs->watcher = (TmWatcher){drop_if_past, live_free, live};
    return live;
}

static const TmLayout *layout_of(TmLive *live, GError **error)
{
    if (live->output && live->output->is_folder)
        return live->output->layout;
    if (live->problem)
        g_propagate_error(error, g_error_copy(live->problem));
    else if (!live->own_layout)
        live->own_layout = tm_layout_new(live->vfs->source, NULL, live->config->layout,
                                         live->output ? live->output->path : "", error);
    return live->own_layout;
}

void tm_live_prepare(TmLive *live)
{
    (void)layout_of(live, &live->problem);
}

bool tm_live_check_globs(TmLive *live, GError **error)
{
    if (!live->config->layout.companions || (live->output && live->output->is_folder))
        return true;
    const TmLayout *layout = layout_of(live, error);
    return layout && tm_model_check_globs(layout->model, error);
}

/* Returns the one that was there. */
static TmSnapshot *exchange(TmLive *live, TmSnapshot *snapshot)
{
    TM_HOLDING(&live->lock);
    TmSnapshot *old = live->present;
    live->present = snapshot;
    return old;
}

TmSnapshot *tm_live_snapshot(TmLive *live, int *failure)
{
    TM_HOLDING(&live->taking);
    g_autoptr(GError) error = NULL;
    TmSnapshot *snapshot = exchange(live, NULL);
    if (snapshot && (tm_snapshot_is_past(snapshot) || tm_snapshot_is_spoiled(snapshot)))
        g_clear_pointer(&snapshot, tm_snapshot_unref);
    const TmLayout *layout = snapshot ? NULL : layout_of(live, &error);
    if (layout)
        snapshot = tm_snapshot_take(live->vfs, layout, live->config->casts, &error);
    *failure = snapshot ? 0 : tm_log_failure(live->vfs->log, TM_LIVE_NAME, error);
    if (snapshot)
        (void)exchange(live, tm_snapshot_ref(snapshot));
    drop_if_past(live);
    return snapshot;
}

int tm_place_find(TmLive *live, TmIno ino, const char *name, TmPlace *place)
{
    struct stat st;
    g_autofree char *path = tm_inodes_get(live->inodes, ino, &st);
    if (!path || (name && !S_ISDIR(st.st_mode)))
        return path ? ENOTDIR : ESTALE;
    if (name && strlen(name) > NAME_MAX)
        return ENAMETOOLONG;
    place->path = g_build_filename(path, name, NULL);
    place->written = tm_vfs_written(live->vfs, place->path);
    if (place->written.node)
        place->kind = place->written.folder ? TM_PLACE_FOLDER : TM_PLACE_NODE;
    if (place->kind == TM_PLACE_NODE && !place->written.outdated)
        return 0;
    int failure = 0;
    place->snapshot = tm_live_snapshot(live, &failure);
    place->shown = place->snapshot ? tm_snapshot_find(place->snapshot, place->path) : NULL;
    if (place->shown)
        place->kind = place->shown->file ? TM_PLACE_IMAGE : TM_PLACE_FOLDER;
    return failure;
}

void tm_place_clear(TmPlace *place)
{
    g_clear_pointer(&place->path, g_free);
    g_clear_pointer(&place->snapshot, tm_snapshot_unref);
}

mode_t tm_place_readers(const TmLive *live, const TmPlace *place)
{
    return place->shown ? place->shown->readers : live->vfs->source->folder_readers;
}

GPtrArray *tm_place_names(TmLive *live, const TmPlace *folder)
{
    g_autoptr(GHashTable) found = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; folder->shown && i < folder->shown->names->len; i++)
        g_hash_table_add(found, g_strdup(folder->shown->names->pdata[i]));
    tm_vfs_written_names(live->vfs, folder->path, found);
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    GHashTableIter iter;
    gpointer name = NULL;
    for (g_hash_table_iter_init(&iter, found); g_hash_table_iter_next(&iter, &name, NULL);)
        g_ptr_array_add(names, g_strdup(name));
    g_ptr_array_sort(names, tm_compare_natural_indirect);
    return names;
}
