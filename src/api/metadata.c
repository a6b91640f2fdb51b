/* An editor's metadata, in which each key begins with its component's prefix. */
#include "format/metadata.h"

#include "api/editor.h"

#include <string.h>

/* Only these functions change it, so it is asked of the tree once, and again after a failure. */
static GTree *current(TmCall *call, tensormount_editor *editor)
{
    if (call->error || editor->metadata)
        return call->error ? NULL : editor->metadata;
    g_autoptr(TmPlan) plan = tm_editor_plan(editor, &call->error);
    editor->metadata = plan ? tm_metadata_new() : NULL;
    for (guint i = 0; plan && i < plan->metadata->len; i++)
        tm_component_add_metadata(tm_checkpoint_component(editor->session->source, i),
                                  plan->metadata->pdata[i], editor->metadata);
    return editor->metadata;
}

static bool fail_missing(const char *key, GError **error)
{
    return tm_fail(error, ENOENT, "the metadata has no key '%.200s'", key);
}

char *tensormount_get_metadata(tensormount_editor *editor, const char *key)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    GTree *all = current(&call, editor);
    if (!all)
        return NULL;
    tm_rerun_note_shown(&editor->rerun, TM_RERUN_METADATA, "");
    if (key && !g_tree_lookup(all, key) && !fail_missing(key, &call.error))
        return NULL;
    GString *text = g_string_new(NULL);
    if (key)
        tm_json_quote(text, g_tree_lookup(all, key));
    else
        tm_metadata_append_compact(text, all);
    return g_string_free(text, FALSE);
}

/* Gives each component its own, in the metadata of a plan. */
static TmPlan *share_out(const TmCheckpoint *source, GTree *all, GError **error)
{
    g_autoptr(TmPlan) plan = tm_plan_new(source);
    TM_METADATA_FOREACH (pair, all) {
        const char *key = g_tree_node_key(pair);
        int place = tm_checkpoint_place(source, key);
        if (place < 0) {
            tm_set_error(error, EINVAL, "the key '%.200s' is in none of the model's components, such as %s",
                         key, tm_checkpoint_component(source, 0)->prefix);
            return NULL;
        }
        g_tree_replace(plan->metadata->pdata[place],
                       g_strdup(key + strlen(tm_checkpoint_component(source, (size_t)place)->prefix)),
                       g_strdup(g_tree_node_value(pair)));
    }
    return g_steal_pointer(&plan);
}

/* Writes the file of each component that differs. */
static bool store(tensormount_editor *editor, GTree *all, GError **error)
{
    const TmCheckpoint *source = editor->session->source;
    if (!tm_rerun_check(&editor->rerun, TM_RERUN_METADATA, "", false, error))
        return false;
    g_autoptr(GTree) before = g_steal_pointer(&editor->metadata);
    g_autoptr(TmPlan) old = share_out(source, before, error);
    g_autoptr(TmPlan) new = old ? share_out(source, all, error) : NULL;
    for (guint i = 0; new && i < new->metadata->len; i++) {
        if (tm_metadata_equal(old->metadata->pdata[i], new->metadata->pdata[i]))
            continue;
        g_autofree char *path =
            g_strconcat(tm_checkpoint_component(source, i)->prefix, TM_METADATA_FILE, NULL);
        g_autoptr(GBytes) text = tm_metadata_format(new->metadata->pdata[i]);
        if (!tm_path_replace(editor->session->vfs, path, &(TmFilling){text, .readers = ACCESSPERMS}, NULL,
                             error))
            return false;
    }
    editor->metadata = new ? g_tree_ref(all) : NULL;
    return new != NULL;
}

int tensormount_put_metadata(tensormount_editor *editor, const char *object, int only)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    GTree *old = current(&call, editor);
    g_autoptr(GBytes) text = g_bytes_new_static(object, object ? strlen(object) : 0);
    g_autoptr(GTree) all = old ? tm_metadata_parse(text, &call.error) : NULL;
    if (old && !all)
        g_prefix_error(&call.error, "invalid metadata: ");
    if (all && !only)
        tm_metadata_merge(all, old);
    return all && store(editor, all, &call.error) ? 0 : -1;
}

int tensormount_remove_metadata(tensormount_editor *editor, const char *key)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    GTree *old = current(&call, editor);
    g_autoptr(GTree) all = tm_metadata_new();
    if (old)
        tm_metadata_merge(all, old);
    bool found = old && ((key && g_tree_remove(all, key)) || fail_missing(key ? key : "", &call.error));
    return found && store(editor, all, &call.error) ? 0 : -1;
}
