#include "live/snapshot.h"

#include "io/io.h"
#include "output/folder/companions.h"
#include "vfs/core.h"
#include "vfs/plan.h"

#include <stdatomic.h>
#include <string.h>

struct TmSnapshot {
    TmVfs *vfs;
    const TmLayout *layout;
    TmPlan *plan;
    GPtrArray *files;  /* of TmNewFile */
    GHashTable *shown; /* by path */
    atomic_uint refs;  /* ThreadSanitizer cannot see GLib's counts */
    uint64_t probe;
};

static void shown_free(gpointer data)
{
    TmShown *shown = data;
    g_clear_pointer(&shown->names, g_ptr_array_unref);
    g_free(shown);
}

/* Unlike a publish, this promises nothing about a file that is still being written. */
static TmPlan *hold_plan(TmVfs *vfs, GError **error)
{
    tm_vfs_pause(vfs, true);
    TmPlan *plan = tm_vfs_plan(vfs, true, error);
    tm_vfs_proceed(vfs);
    return plan;
}

static void snapshot_free(TmSnapshot *snapshot)
{
    g_hash_table_unref(snapshot->shown);
    g_clear_pointer(&snapshot->files, g_ptr_array_unref);
    tm_lock(snapshot->vfs);
    tm_plan_let_go(snapshot->plan);
    tm_unlock(snapshot->vfs);
    tm_plan_unref(snapshot->plan);
    g_free(snapshot);
}

static uint64_t probe(const TmLayout *layout)
{
    uint64_t all = 0;
    for (guint i = 0; i < layout->companions->len; i++)
        all = tm_mix(all, tm_companion_probe(layout, layout->companions->pdata[i]));
    return all;
}

/* Enters a path in its folder, and that in its own. */
static TmShown *enter(TmSnapshot *snapshot, const char *path, bool folder, GError **error)
{
    TmShown *shown = g_hash_table_lookup(snapshot->shown, path);
    if (shown && !(folder && shown->names))
        tm_set_error(error, EEXIST, "%s would be both a file and a folder", path);
    if (shown)
        return folder && shown->names ? shown : NULL;
    const char *slash = strrchr(path, '/');
    g_autofree char *above = g_strndup(path, slash ? (gsize)(slash - path) : 0);
    TmShown *parent = *path ? enter(snapshot, above, true, error) : NULL;
    if (*path && !parent)
        return NULL;
    if (parent)
        g_ptr_array_add(parent->names, g_strdup(slash ? slash + 1 : path));
    shown = g_new0(TmShown, 1);
    if (folder) {
        g_autofree char *as_folder = g_strconcat(path, "/", NULL);
        shown->names = g_ptr_array_new_with_free_func(g_free);
        shown->readers = tm_model_folder_readers(as_folder, snapshot->layout->model);
    }
    g_hash_table_insert(snapshot->shown, g_strdup(path), shown);
    return shown;
}

TmSnapshot *tm_snapshot_take(TmVfs *vfs, const TmLayout *layout, const TmCasts *casts, GError **error)
{
    TmPlan *plan = hold_plan(vfs, error);
    if (!plan)
        return NULL;
    g_autoptr(TmSnapshot) snapshot = g_new(TmSnapshot, 1);
    *snapshot = (TmSnapshot){vfs,
                             layout,
                             plan,
                             NULL,
                             g_hash_table_new_full(g_str_hash, g_str_equal, g_free, shown_free),
                             .refs = 1,
                             .probe = probe(layout)};
    if (!tm_casts_apply(casts, plan, NULL, error) ||
        !(snapshot->files = tm_layout_files(layout, plan, error)))
        return NULL;
    for (guint i = 0; i < snapshot->files->len; i++) {
        const TmNewFile *file = snapshot->files->pdata[i];
        TmShown *shown = enter(snapshot, file->path, false, error);
        if (!shown)
            return NULL;
        shown->image = file->image;
        shown->file = file;
        shown->readers = file->readers;
        shown->mark = tm_mix(file->recipe, file->original ? tm_file_stamp(file->original) : 0);
    }
    return g_steal_pointer(&snapshot);
}

TmSnapshot *tm_snapshot_ref(TmSnapshot *snapshot)
{
    snapshot->refs++;
    return snapshot;
}

void tm_snapshot_unref(TmSnapshot *snapshot)
{
    if (--snapshot->refs == 0)
        snapshot_free(snapshot);
}

bool tm_snapshot_is_past(const TmSnapshot *snapshot)
{
    return snapshot->plan->changes != tm_gate_changes(snapshot->vfs->gate);
}

static bool has_damaged_blob(const TmSnapshot *snapshot)
{
    TM_LOCKED(snapshot->vfs);
    for (guint i = 0; i < snapshot->plan->versions->len; i++)
        if (((const TmBlob *)snapshot->plan->versions->pdata[i])->state == TM_BLOB_DAMAGED)
            return true;
    return false;
}

bool tm_snapshot_is_spoiled(const TmSnapshot *snapshot)
{
    return snapshot->probe != probe(snapshot->layout) || has_damaged_blob(snapshot);
}

const TmShown *tm_snapshot_find(const TmSnapshot *snapshot, const char *path)
{
    return g_hash_table_lookup(snapshot->shown, path);
}

bool tm_shown_check(const TmShown *shown, GError **error)
{
    const GPtrArray *items = shown->file->items;
    g_autoptr(GHashTable) checked = g_hash_table_new(NULL, NULL);
    for (guint i = 0; items && i < items->len; i++) {
        const TmItem *item = items->pdata[i];
        if (tm_item_is_from_source(item) && g_hash_table_add(checked, item->from->file) &&
            !tm_file_check(item->from->file, error))
            return false;
    }
    return true;
}
