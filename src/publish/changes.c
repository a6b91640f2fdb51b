#include "publish/changes.h"

#include "format/metadata.h"
#include "format/text.h"

enum { EXAMPLES = 3 };

static const char *const kind_names[TM_CHANGE_KINDS] = {"added",
                                                        "replaced",
                                                        "renamed",
                                                        "removed",
                                                        "changed in type",
                                                        "written beside the weights",
                                                        "removed beside the weights"};

/* Counts a change, and returns where to describe it if it is among the first. */
static GString *count(TmChanges *changes, TmChangeKind kind)
{
    if (++changes->counts[kind] > EXAMPLES)
        return NULL;
    if (!changes->examples[kind])
        return changes->examples[kind] = g_string_new(NULL);
    return g_string_append(changes->examples[kind], ", ");
}

static void count_name(TmChanges *changes, TmChangeKind kind, const char *name)
{
    GString *example = count(changes, kind);
    if (example)
        g_string_append_printf(example, "%.200s", name);
}

static GHashTable *index_by_id(const TmPlan *plan)
{
    GHashTable *table = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (guint i = 0; i < plan->items->len; i++) {
        TmItem *item = &g_array_index(plan->items, TmItem, i);
        g_hash_table_insert(table, &item->id, item);
    }
    return table;
}

static void compare_types(TmChanges *changes, const TmItem *before, const TmItem *item)
{
    GString *example = before && before->dtype != item->dtype ? count(changes, TM_RETYPED) : NULL;
    if (example)
        g_string_append_printf(example, "%.200s (%s to %s)", item->name, before->dtype->name,
                               item->dtype->name);
    if (!before || before->id != item->id || before->dtype != item->dtype)
        g_ptr_array_add(changes->written, (gpointer)item);
}

static void compare_files(TmChanges *changes, const TmPlan *old, const TmPlan *new)
{
    for (guint i = 0; i < new->metadata->len; i++)
        changes->metadata |= !tm_metadata_equal(old->metadata->pdata[i], new->metadata->pdata[i]);
    for (guint i = 0; i < new->files->len; i++) {
        const TmPlanFile *file = &g_array_index(new->files, TmPlanFile, i);
        const TmPlanFile *before = tm_plan_file(old, file->path);
        if (file->id && (!before || before->id != file->id))
            count_name(changes, TM_FILE_WRITTEN, file->path);
    }
    for (guint i = 0; i < old->files->len; i++) {
        const char *path = g_array_index(old->files, TmPlanFile, i).path;
        if (!tm_plan_file(new, path))
            count_name(changes, TM_FILE_REMOVED, path);
    }
}

void tm_changes_find(const TmPlan *old, const TmPlan *new, bool typed, TmChanges *changes)
{
    *changes = (TmChanges){.written = g_ptr_array_new()};
    compare_files(changes, old, new);
    g_autoptr(GHashTable) old_ids = index_by_id(old);
    g_autoptr(GHashTable) new_ids = index_by_id(new);
    g_autofree bool *lives_on = g_new0(bool, old->items->len + 1);

    for (guint i = 0; i < new->items->len; i++) {
        const TmItem *item = &g_array_index(new->items, TmItem, i);
        const TmItem *namesake = tm_plan_find(old, item->name);
        const TmItem *before =
            namesake && namesake->id == item->id ? namesake : g_hash_table_lookup(old_ids, &item->id);
        /* A second name for what stays is no rename. */
        const TmItem *twin = before && before != namesake ? tm_plan_find(new, before->name) : NULL;
        if (twin && twin->id == item->id)
            before = NULL;
        if (before && before != namesake) {
            GString *example = count(changes, TM_RENAMED);
            if (example)
                g_string_append_printf(example, "%.200s to %.200s", before->name, item->name);
        } else if (!before) {
            before = namesake && !g_hash_table_contains(new_ids, &namesake->id) ? namesake : NULL;
            count_name(changes, before ? TM_REPLACED : TM_ADDED, item->name);
        }
        if (before)
            lives_on[before - &g_array_index(old->items, TmItem, 0)] = true;
        if (typed)
            compare_types(changes, before, item);
    }
    for (guint i = 0; i < old->items->len; i++)
        if (!lives_on[i])
            count_name(changes, TM_REMOVED, g_array_index(old->items, TmItem, i).name);
}

void tm_changes_clear(TmChanges *changes)
{
    for (int kind = 0; kind < TM_CHANGE_KINDS; kind++)
        if (changes->examples[kind])
            g_string_free(changes->examples[kind], TRUE);
    g_clear_pointer(&changes->written, g_ptr_array_unref);
}

bool tm_changes_beyond_adding(const TmChanges *changes)
{
    const unsigned *counts = changes->counts;
    return changes->metadata || counts[TM_FILE_REMOVED] || counts[TM_REPLACED] || counts[TM_RENAMED] ||
           counts[TM_REMOVED] || counts[TM_RETYPED];
}

bool tm_changes_any(const TmChanges *changes)
{
    return changes->counts[TM_ADDED] || changes->counts[TM_FILE_WRITTEN] || tm_changes_beyond_adding(changes);
}

void tm_changes_line(const TmChanges *changes, TmChangeKind kind, GString *out)
{
    if (changes->counts[kind])
        tm_append_line(out, "  %u %s: %s%s", changes->counts[kind], kind_names[kind],
                       changes->examples[kind]->str, changes->counts[kind] > EXAMPLES ? ", ..." : "");
}
