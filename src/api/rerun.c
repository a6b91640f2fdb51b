#include "api/rerun.h"

#include "format/metadata.h"

static bool find_tensors(TmRerun *rerun, const TmPlan *plan, TmCheckpoint *source, TmSelection *selection,
                         GError **error)
{
    g_autoptr(GHashTable) untouched = g_hash_table_new(NULL, NULL);
    guint chosen = 0;
    for (guint i = 0; i < source->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(source, i);
        const char *name = tensor->name;
        if (selection && !tm_selection_name(selection, name, &source->arena, &name, error))
            return false;
        const TmItem *item = name ? tm_plan_find(plan, name) : NULL;
        chosen += name != NULL;
        rerun->other_names |= name && !item;
        if (item && item->id == tm_item_from_source(tensor, i).id)
            g_hash_table_add(untouched, (gpointer)item);
    }
    rerun->other_names |= chosen != plan->items->len;
    for (guint i = 0; i < plan->items->len; i++) {
        const TmItem *item = &g_array_index(plan->items, TmItem, i);
        if (!g_hash_table_contains(untouched, item))
            g_hash_table_add(rerun->changed[TM_RERUN_TENSOR], g_strdup(item->name));
    }
    return true;
}

bool tm_rerun_find(TmRerun *rerun, const TmPlan *plan, TmCheckpoint *source, TmSelection *selection,
                   GError **error)
{
    for (int kind = 0; kind < TM_RERUN_KINDS; kind++)
        rerun->changed[kind] = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < plan->files->len; i++)
        if (g_array_index(plan->files, TmPlanFile, i).id)
            g_hash_table_add(rerun->changed[TM_RERUN_FILE],
                             g_strdup(g_array_index(plan->files, TmPlanFile, i).path));
    for (guint i = 0; i < plan->metadata->len; i++)
        if (!tm_metadata_equal(plan->metadata->pdata[i], tm_checkpoint_component(source, i)->metadata))
            g_hash_table_add(rerun->changed[TM_RERUN_METADATA], g_strdup(""));
    return find_tensors(rerun, plan, source, selection, error);
}

void tm_rerun_clear(TmRerun *rerun)
{
    for (int kind = 0; kind < TM_RERUN_KINDS; kind++)
        g_clear_pointer(&rerun->changed[kind], g_hash_table_unref);
}

static bool was_changed(const TmRerun *rerun, TmRerunKind kind, const char *name)
{
    return rerun->changed[kind] && g_hash_table_contains(rerun->changed[kind], name);
}

void tm_rerun_note_shown(TmRerun *rerun, TmRerunKind kind, const char *name)
{
    rerun->shown |= was_changed(rerun, kind, name);
}

bool tm_rerun_check(const TmRerun *rerun, TmRerunKind kind, const char *name, bool removes, GError **error)
{
    return !((rerun->shown && was_changed(rerun, kind, name)) ||
             (removes && rerun->listed && rerun->other_names)) ||
           tm_fail(error, EALREADY,
                   "this edit resumes an interrupted one, which may have made that change already; pass "
                   "resume=True to go on from there, or discard() it to start over");
}

void tm_rerun_note_changed(TmRerun *rerun, TmRerunKind kind, const char *name)
{
    if (rerun->changed[kind])
        g_hash_table_remove(rerun->changed[kind], name);
}
