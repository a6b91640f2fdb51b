#include "output/plan.h"

#include "format/metadata.h"
#include "format/text.h"

#include <stdlib.h>

static void file_clear(gpointer file)
{
    g_free(((TmPlanFile *)file)->path);
}

static void left_out_clear(gpointer data)
{
    TmLeftOut *entry = data;
    g_free(entry->path);
    g_free(entry->reason);
}

TmPlan *tm_plan_new(const TmCheckpoint *source)
{
    TmPlan *plan = g_new(TmPlan, 1);
    *plan = (TmPlan){
        .refs = 1,
        .items = g_array_sized_new(FALSE, FALSE, sizeof(TmItem), 1),
        .metadata = g_ptr_array_new_with_free_func((GDestroyNotify)g_tree_unref),
        .files = g_array_sized_new(FALSE, FALSE, sizeof(TmPlanFile), 1),
        .readers = ACCESSPERMS,
        .left_out = g_array_new(FALSE, FALSE, sizeof(TmLeftOut)),
        .notes = g_ptr_array_new_with_free_func(g_free),
        .names = g_string_chunk_new(4096),
        .versions = g_ptr_array_new(),
        .open = g_ptr_array_new_with_free_func(g_free),
    };
    g_array_set_clear_func(plan->files, file_clear);
    g_array_set_clear_func(plan->left_out, left_out_clear);
    for (guint i = 0; i < source->components->len; i++)
        g_ptr_array_add(plan->metadata, tm_metadata_new());
    return plan;
}

/* Files, and what is left out, begin with their paths. */
void tm_plan_sort(TmPlan *plan)
{
    g_array_sort(plan->items, tm_item_by_name);
    g_array_sort(plan->files, tm_compare_natural_indirect);
    g_array_sort(plan->left_out, tm_compare_natural_indirect);
}

void tm_plan_add_companions(TmPlan *plan, const GPtrArray *paths)
{
    for (guint i = 0; paths && i < paths->len; i++)
        g_array_append_vals(plan->files, &(TmPlanFile){.path = g_strdup(paths->pdata[i])}, 1);
    g_array_sort(plan->files, tm_compare_natural_indirect);
}

TmPlan *tm_plan_of_source(const TmCheckpoint *source, const GPtrArray *companions)
{
    TmPlan *plan = tm_plan_new(source);
    for (guint i = 0; i < source->components->len; i++)
        tm_plan_set_metadata(plan, i, tm_checkpoint_component(source, i)->metadata);
    for (guint i = 0; i < source->tensors->len; i++) {
        TmItem item = tm_item_from_source(tm_checkpoint_tensor(source, i), i);
        g_array_append_val(plan->items, item);
    }
    tm_plan_sort(plan);
    tm_plan_add_companions(plan, companions);
    return plan;
}

TmPlan *tm_plan_ref(TmPlan *plan)
{
    plan->refs++;
    return plan;
}

void tm_plan_unref(TmPlan *plan)
{
    if (--plan->refs > 0)
        return;
    g_array_unref(plan->items);
    g_ptr_array_unref(plan->metadata);
    g_array_unref(plan->files);
    g_array_unref(plan->left_out);
    g_ptr_array_unref(plan->notes);
    g_string_chunk_free(plan->names);
    g_ptr_array_unref(plan->versions);
    g_ptr_array_unref(plan->open);
    g_free(plan);
}

void tm_plan_set_metadata(TmPlan *plan, size_t component, GTree *metadata)
{
    GTree *old = plan->metadata->pdata[component];
    plan->metadata->pdata[component] = g_tree_ref(metadata);
    g_tree_unref(old);
}

const TmItem *tm_plan_find(const TmPlan *plan, const char *name)
{
    return bsearch(&(TmItem){.name = name}, plan->items->data, plan->items->len, sizeof(TmItem),
                   tm_item_by_name);
}

const TmPlanFile *tm_plan_file(const TmPlan *plan, const char *path)
{
    return bsearch((const void *)&path, plan->files->data, plan->files->len, sizeof(TmPlanFile),
                   tm_compare_natural_indirect);
}
