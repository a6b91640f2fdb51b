#include "vfs/live/refresh.h"

#include "io/lock.h"
#include "io/patience.h"
#include "output/folder/companions.h"
#include "output/layout.h"
#include "vfs/live/names.h"
#include "vfs/plan.h"

static TmLayout *find_layout(TmVfs *vfs, GError **error)
{
    const TmOutput *output = vfs->config.output;
    if (vfs->model)
        return output->layout;
    if (vfs->problem)
        g_propagate_error(error, g_error_copy(vfs->problem));
    else if (!vfs->own_layout)
        vfs->own_layout =
            tm_layout_new(vfs->source, NULL, vfs->config.layout, output ? output->path : "", error);
    return vfs->own_layout;
}

bool tm_vfs_prepare_live(TmVfs *vfs, bool check, GError **error)
{
    const TmLayout *layout = find_layout(vfs, check ? error : &vfs->problem);
    return !check || vfs->model || (layout && tm_model_check_globs(layout->model, error));
}

/* Whether the plan that is shown still holds: nothing has changed, and the disk has lost none of its blobs.
 */
static bool is_current(const TmVfs *vfs)
{
    const TmPlan *plan = vfs->shown_plan;
    for (guint i = 0; plan && i < plan->versions->len; i++)
        if (((const TmBlob *)plan->versions->pdata[i])->state == TM_BLOB_DAMAGED)
            return false;
    return plan != NULL;
}

/* So work on companions, but for the configs that follow the weights, lays nothing out. */
static bool is_stale(const TmVfs *vfs, const TmNode *node)
{
    TmContent content = tm_node_content(node);
    const TmShown *shown = tm_node_shown(node);
    if (node->folder || content.blob || content.origin.kind < TM_ORIGIN_COMPANION)
        return false;
    if (!shown ||
        ((content.origin.kind == TM_ORIGIN_MADE || tm_companion_may_follow(node->name)) && !is_current(vfs)))
        return true;
    return content.origin.kind == TM_ORIGIN_COMPANION && node->parent &&
           shown->probe != tm_companion_probe(vfs->layout, shown->path);
}

static bool needs_refresh(TmVfs *vfs, TmIno ino, const char *name)
{
    TmPlace place = {.node = tm_node_get(vfs->tree, ino)};
    if (name && tm_place_find(vfs, ino, name, false, &place) != 0)
        return false;
    const TmNode *node = place.absent ? place.absent : place.node;
    if (tm_ino_is_live(ino) &&
        (!vfs->layout ||
         (!is_current(vfs) && (name ? !node && tm_is_checkpoint_name(name) : node && node->folder))))
        return true;
    for (const TmNode *child = !name && node && node->folder ? tm_node_get(vfs->tree, node->first_child)
                                                             : NULL;
         child; child = tm_node_get(vfs->tree, child->next))
        if (is_stale(vfs, child))
            return true;
    return node && is_stale(vfs, node);
}

static uint64_t mark_of(const TmNewFile *file)
{
    return tm_mix(tm_mix(file->recipe, file->readers), file->original ? tm_file_stamp(file->original) : 0);
}

static TmShown *make_shown(TmDetail *detail, const char *path)
{
    if (!detail->shown)
        detail->shown = g_memdup2(&(TmShown){.path = g_strdup(path)}, sizeof(TmShown));
    return detail->shown;
}

/* A shard has the mode that its copy should have. */
static void fill(TmVfs *vfs, TmNode *node, TmNewFile *file)
{
    TmDetail *detail = tm_node_detail(vfs->tree, node);
    detail->written |= detail->shown != NULL;
    TmShown *shown = make_shown(detail, file->path);
    shown->mark = mark_of(file);
    shown->size = file->image->size;
    if (file->original)
        tm_shown_set(shown, file, NULL);
    detail->attrs.mode = S_IFREG | (0644 & file->readers);
    detail->attrs.atime = detail->attrs.mtime = detail->attrs.ctime =
        file->original ? tm_file_mtime(file->original) : tm_now();
}

/* Returns the node that shows it, or NULL if the user has written that. */
static TmNode *show(TmVfs *vfs, TmNewFile *file)
{
    TmOriginKind kind = file->original ? TM_ORIGIN_COMPANION : TM_ORIGIN_MADE;
    TmNode *node = tm_live_file(vfs, file->path, kind);
    if (!node || tm_node_content(node).blob)
        return NULL;
    const TmShown *shown = tm_node_shown(node);
    bool same_kind = tm_node_content(node).origin.kind == kind;
    if (same_kind && shown && shown->mark == mark_of(file) &&
        (!file->original ||
         (shown->file && (!file->in_output || tm_file_is_at_its_path(shown->file->original)))))
        return node;
    if (!same_kind || (shown && (kind == TM_ORIGIN_MADE || (shown->opens && !node->detail->writers)))) {
        tm_node_remove(vfs->tree, node);
        node = tm_live_file(vfs, file->path, kind);
    }
    fill(vfs, node, file);
    return node;
}

static void show_all(TmVfs *vfs, const GPtrArray *files, GHashTable *probes)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    vfs->shown_made = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, tm_new_file_unref);
    for (guint i = 0; i < files->len; i++) {
        TmNewFile *file = files->pdata[i];
        if (file->kind < TM_NEW_WRITTEN)
            g_hash_table_insert(vfs->shown_made, file->path, tm_new_file_ref(file));
        if (file->kind != TM_NEW_WRITTEN)
            g_hash_table_add(seen, show(vfs, file));
    }
    for (TmNode *node = tm_node_next(vfs->tree, vfs->tree->live), *next; node; node = next) {
        next = tm_node_next(vfs->tree, node);
        TmContent content = tm_node_content(node);
        g_autofree char *path = tm_node_model_path(node, NULL);
        if (node->folder && !node->detail) {
            g_autofree char *folder = g_strconcat(path, "/", NULL);
            tm_node_detail(vfs->tree, node)->attrs.mode =
                S_IFDIR | (0755 & tm_model_folder_readers(folder, vfs->layout->model));
        } else if (content.origin.kind == TM_ORIGIN_MADE && !g_hash_table_contains(seen, node)) {
            tm_node_remove(vfs->tree, node);
        } else if (content.origin.kind == TM_ORIGIN_COMPANION && !content.blob) {
            TmShown *shown = make_shown(tm_node_detail(vfs->tree, node), path);
            shown->absent = !g_hash_table_contains(seen, node);
            const uint64_t *probe = g_hash_table_lookup(probes, path);
            shown->probe = probe ? *probe : 0;
        }
    }
}

static GPtrArray *lay_out(const TmVfs *vfs, const TmLayout *layout, TmPlan *plan, GHashTable *probes,
                          GError **error)
{
    if (!vfs->model)
        tm_plan_add_companions(plan, layout->companions);
    for (guint i = 0; i < plan->files->len; i++) {
        const TmPlanFile *file = &g_array_index(plan->files, TmPlanFile, i);
        if (!file->id)
            g_hash_table_insert(
                probes, file->path,
                g_memdup2(&(uint64_t){tm_companion_probe(layout, file->path)}, sizeof(uint64_t)));
    }
    return tm_casts_apply(vfs->config.casts, plan, NULL, error) ? tm_layout_files(layout, plan, error) : NULL;
}

/* It is called without the lock and returns with it, so that no change comes between it and its caller. */
static bool refresh(TmVfs *vfs, GError **error)
{
    TmLayout *layout = find_layout(vfs, error);
    tm_vfs_pause(vfs, true);
    TmPlan *plan = layout ? tm_vfs_plan(vfs, true, error) : NULL;
    g_autoptr(GHashTable) probes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    g_autoptr(GPtrArray) files = plan ? lay_out(vfs, layout, plan, probes, error) : NULL;
    tm_lock(vfs);
    tm_proceed(vfs);
    tm_expire_shown(vfs);
    if (files) {
        if (!vfs->layout && !vfs->model)
            tm_live_add_companions(vfs, layout);
        vfs->layout = layout;
        vfs->shown_plan = tm_plan_ref(plan);
        show_all(vfs, files, probes);
    }
    g_clear_pointer(&plan, tm_plan_drop);
    return files != NULL;
}

int tm_live_refresh(TmVfs *vfs, TmIno ino, const char *name)
{
    if ((name ? tm_vfs_name_lasts(vfs, ino, name, false) : !tm_ino_is_live(ino)) ||
        !needs_refresh(vfs, ino, name))
        return 0;
    tm_unlock(vfs);
    g_autoptr(TmHeld) looking = tm_patience_lock(&vfs->looking, NULL) ? &vfs->looking : NULL;
    tm_lock(vfs);
    if (!looking)
        return EINTR;
    if (!needs_refresh(vfs, ino, name))
        return 0;
    tm_unlock(vfs);
    g_autoptr(GError) error = NULL;
    return refresh(vfs, &error) ? 0 : tm_log_failure(vfs->log, TM_LIVE_NAME, error);
}

/* An edit can come between a lookup and its open. Those who have the node open share what it shows. With
 * none, it takes the new content, since another lookup could be overtaken just the same. */
bool tm_live_open(TmVfs *vfs, TmNode *node)
{
    TmShown *shown = node->detail->shown;
    if (!shown->opens && node->detail->content.origin.kind == TM_ORIGIN_MADE) {
        TmNewFile *file = g_hash_table_lookup(vfs->shown_made, shown->path);
        if (file && shown->mark != mark_of(file))
            fill(vfs, node, file);
        tm_shown_set(shown, file, file && file->kind == TM_NEW_SHARD ? vfs->shown_plan : NULL);
    }
    shown->opens += shown->file != NULL;
    return shown->file != NULL;
}

void tm_live_close(TmNode *node)
{
    if (--node->detail->shown->opens == 0 && node->detail->content.origin.kind == TM_ORIGIN_MADE)
        tm_shown_set(node->detail->shown, NULL, NULL);
}
