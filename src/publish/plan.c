#include "publish/plan.h"

#include "format/metadata.h"
#include "format/text.h"
#include "vfs/content.h"

#include <stdlib.h>
#include <string.h>

static void left_out_clear(gpointer data)
{
    TmLeftOut *entry = data;
    g_free(entry->path);
    g_free(entry->reason);
}

static TmPlan *plan_new(GTree *metadata)
{
    TmPlan *plan = g_atomic_rc_box_new0(TmPlan);
    plan->items = g_array_sized_new(FALSE, FALSE, sizeof(TmItem), 1);
    plan->metadata = metadata;
    plan->left_out = g_array_new(FALSE, FALSE, sizeof(TmLeftOut));
    g_array_set_clear_func(plan->left_out, left_out_clear);
    plan->blobs = g_ptr_array_new();
    plan->names = g_string_chunk_new(4096);
    return plan;
}

static void plan_clear(gpointer data)
{
    TmPlan *plan = data;
    g_array_unref(plan->items);
    g_tree_unref(plan->metadata);
    g_array_unref(plan->left_out);
    g_ptr_array_unref(plan->blobs);
    g_string_chunk_free(plan->names);
}

TmPlan *tm_plan_ref(TmPlan *plan)
{
    return g_atomic_rc_box_acquire(plan);
}

void tm_plan_unref(TmPlan *plan)
{
    g_atomic_rc_box_release_full(plan, plan_clear);
}

TmPlan *tm_plan_of_source(const TmVfs *vfs)
{
    TmPlan *plan = plan_new(g_tree_ref(tm_checkpoint_metadata(vfs->source)));
    for (guint i = 0; i < vfs->source->tensors->len; i++) {
        TmItem item = tm_item_from_source(tm_checkpoint_tensor(vfs->source, i), i);
        g_array_append_val(plan->items, item);
    }
    g_array_sort(plan->items, tm_item_by_name);
    return plan;
}

const TmItem *tm_plan_find(const TmPlan *plan, const char *name)
{
    return bsearch(&(TmItem){.name = name}, plan->items->data, plan->items->len, sizeof(TmItem),
                   tm_item_by_name);
}

typedef struct {
    TmVfs *vfs;
    TmPlan *plan;
    GPtrArray *nodes;   /* that gave each item */
    GHashTable *places; /* name -> the index of its item, plus one */
} Planner;

static void leave_out(const Planner *planner, const TmNode *node, char *reason, bool stored)
{
    TmLeftOut entry = {tm_node_path(node, NULL), reason, node->ino, stored};
    g_array_append_val(planner->plan->left_out, entry);
}

/* Picks the file's own content, or what it was replacing, or nothing (all NULL). */
static bool choose_content(const Planner *planner, const TmNode *node, TmRole role, TmContent *chosen,
                           GError **error)
{
    TmContent own = tm_node_content(node);
    const TmContent candidates[] = {own, {own.origin, own.spare, NULL, own.replaces}, {.origin = own.origin}};
    g_autoptr(GError) first_problem = NULL;
    size_t i = 0;
    for (*chosen = (TmContent){0}; i < G_N_ELEMENTS(candidates); i++) {
        g_autoptr(GError) why = NULL;
        TmVerdict verdict = tm_judge(candidates[i], role, &why);
        if (verdict == TM_VERDICT_UNKNOWN)
            return tm_fail(error, why->code, "%s", why->message);
        if (verdict == TM_VERDICT_GOOD) {
            *chosen = candidates[i];
            break;
        }
        if (!first_problem)
            first_problem = g_steal_pointer(&why);
    }
    const char *refusal = node->detail ? node->detail->refusal : NULL;
    if (refusal || first_problem) {
        const char *kept = role == TM_ROLE_TENSOR ? "; the archive keeps the earlier tensor"
                                                  : "; the archive keeps the earlier metadata";
        leave_out(planner, node,
                  g_strconcat(refusal ? refusal : first_problem->message,
                              i < G_N_ELEMENTS(candidates) ? kept : NULL, NULL),
                  i == 0);
    }
    return true;
}

static TmItem make_item(const Planner *planner, const char *name, TmContent content)
{
    const TmVfs *vfs = planner->vfs;
    const TmTensor *origin = tm_origin_tensor(vfs->origins, content.origin);
    const TmTensor *namesake =
        origin && strcmp(origin->name, name) == 0 ? origin : tm_checkpoint_find(vfs->source, name);
    TmItem item = {0};
    if (content.blob) {
        const TmNpy *npy = &content.blob->npy;
        bool widened = content.replaces && tm_npy_widens(content.replaces, &vfs->config.style);
        item = (TmItem){
            .from = &npy->tensor,
            .id = tm_item_other_id(content.blob->number),
            .dtype = tm_npy_type(npy, content.replaces, NULL),
            .narrow = npy->mark || !widened ? npy->mark : content.replaces,
            .exactness = &content.blob->exactness,
            .home = origin ? origin->file : NULL,
        };
        g_ptr_array_add(planner->plan->blobs, content.blob);
    } else {
        item = tm_item_from_source(origin, content.origin.index);
    }
    item.name = namesake ? namesake->name : g_string_chunk_insert(planner->plan->names, name);
    item.home = namesake ? namesake->file : item.home;
    item.replaces = content.replaces;
    return item;
}

/* Two paths can spell one name, as a.b.npy and a/b.npy do with --tree. Ours wins. */
static void settle_rivals(const Planner *planner, guint index, const TmNode *node, const char *path,
                          TmItem item)
{
    g_autoptr(GString) ours = g_string_new(NULL);
    tm_names_append_path(tm_tree_names(planner->vfs->tree), item.name, ours);
    if (strcmp(ours->str, path) == 0) {
        const TmNode *loser = planner->nodes->pdata[index];
        planner->nodes->pdata[index] = (gpointer)node;
        g_array_index(planner->plan->items, TmItem, index) = item;
        node = loser;
    }
    g_autofree char *winner = tm_node_path(planner->nodes->pdata[index], NULL);
    leave_out(planner, node, g_strconcat("it names the same tensor as ", winner, NULL), false);
}

static void add_tensor(const Planner *planner, const TmNode *node, TmContent content)
{
    g_autoptr(GError) why = NULL;
    g_autofree char *path = tm_node_path(node, NULL);
    g_autofree char *name = tm_names_from_path(tm_tree_names(planner->vfs->tree), path, &why);
    if (!name) {
        leave_out(planner, node, g_strdup(why->message), false);
        return;
    }
    TmItem item = make_item(planner, name, content);
    guint place = GPOINTER_TO_UINT(g_hash_table_lookup(planner->places, name));
    if (place) {
        settle_rivals(planner, place - 1, node, path, item);
        return;
    }
    g_array_append_val(planner->plan->items, item);
    g_ptr_array_add(planner->nodes, (gpointer)node);
    g_hash_table_insert(planner->places, (char *)item.name, GUINT_TO_POINTER(planner->nodes->len));
}

static void set_metadata(const Planner *planner, TmContent content)
{
    TmPlan *plan = planner->plan;
    g_tree_unref(plan->metadata);
    plan->metadata =
        g_tree_ref(content.blob ? content.blob->metadata : tm_checkpoint_metadata(planner->vfs->source));
    plan->source_metadata = !content.blob;
    if (content.blob)
        g_ptr_array_add(plan->blobs, content.blob);
}

static int by_path(gconstpointer a, gconstpointer b)
{
    return tm_compare_natural(((const TmLeftOut *)a)->path, ((const TmLeftOut *)b)->path);
}

TmPlan *tm_plan_of_tree(TmVfs *vfs, GError **error)
{
    g_autoptr(TmPlan) plan = plan_new(tm_metadata_new());
    g_autoptr(GPtrArray) nodes = g_ptr_array_new();
    g_autoptr(GHashTable) places = g_hash_table_new(g_str_hash, g_str_equal);
    Planner planner = {vfs, plan, nodes, places};
    plan->changes = tm_gate_changes(vfs->gate);
    for (const TmNode *node = tm_node_get(vfs->tree, TM_ROOT); node; node = tm_node_next(node)) {
        TmRole role = tm_role_of(node);
        TmContent content = {0};
        if (!node->folder && !choose_content(&planner, node, role, &content, error))
            return NULL;
        if (!content.blob && !content.origin.kind)
            continue;
        if (role == TM_ROLE_TENSOR)
            add_tensor(&planner, node, content);
        else
            set_metadata(&planner, content);
    }
    g_array_sort(plan->items, tm_item_by_name);
    g_array_sort(plan->left_out, by_path);
    return g_steal_pointer(&plan);
}

void tm_plan_seal(TmPlan *plan)
{
    for (guint i = 0; i < plan->blobs->len; i++)
        tm_blob_ref(plan->blobs->pdata[i])->sealed = true;
}

void tm_plan_release(TmPlan *plan)
{
    for (guint i = 0; i < plan->blobs->len; i++)
        tm_blob_unref(plan->blobs->pdata[i]);
    g_ptr_array_set_size(plan->blobs, 0);
}
