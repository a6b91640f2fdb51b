#include "vfs/plan.h"

#include "io/lock.h"
#include "source/quantized/codes.h"
#include "vfs/content.h"
#include "vfs/durable/whole.h"

#include <string.h>

enum { NODES_AT_A_TIME = 2048, RELEASE_PATIENCE_US = 200 * 1000 };

typedef struct {
    TmVfs *vfs;
    TmPlan *plan; /* NULL: values over codes pass, as their scale may follow */
    bool take_open;
    GPtrArray *nodes;   /* that gave each item */
    GHashTable *places; /* name -> the index of its item, plus one */
} Planner;

static void leave_out(const Planner *planner, const TmNode *node, char *reason, bool stored)
{
    TmLeftOut entry = {tm_node_model_path(node, NULL), reason, node->ino,
                       tm_role_of(planner->vfs, node) == TM_ROLE_SCRATCH, stored};
    g_array_append_val(planner->plan->left_out, entry);
}

static const TmTensor *find_untouched(const char *name, const void *data)
{
    const Planner *planner = data;
    const TmVfs *vfs = planner->vfs;
    g_autoptr(GString) path = g_string_new(NULL);
    tm_checkpoint_path(vfs->source, name, &vfs->tree->names, path);
    const TmNode *node = tm_node_at(vfs->tree, vfs->tree->root, path->str);
    TmContent content = node ? tm_node_content(node) : (TmContent){0};
    bool written = content.blob && tm_judge(content, TM_ROLE_TENSOR, NULL) == TM_VERDICT_GOOD &&
                   (planner->take_open || content.blob->state >= TM_BLOB_WHOLE);
    return written ? NULL : tm_origin_tensor(vfs->origins, content.origin);
}

/* As tm_judge, for a content in this node's place. It may release the lock. */
static TmVerdict judge(const Planner *planner, const TmNode *node, TmContent content, TmRole role,
                       GError **why)
{
    TmVerdict verdict = tm_judge(content, role, why);
    if (verdict != TM_VERDICT_GOOD || role != TM_ROLE_TENSOR || !content.blob || !planner->plan ||
        !planner->vfs->source->has_codes)
        return verdict;
    /* The codes whose scale would apply to what this file holds. */
    g_autofree char *name = tm_node_tensor_name(planner->vfs->tree, node, NULL);
    const TmTensor *codes =
        name ? tm_codes_scaled_as(planner->vfs->source, name, find_untouched, planner) : NULL;
    if (!codes)
        return verdict;
    TmBlob *blob = tm_blob_ref(content.blob);
    bool exact = false;
    tm_unlock(planner->vfs);
    bool read = tm_holds_exactly(codes->dtype, &blob->npy.tensor, &blob->exactness, &exact, NULL, why);
    tm_lock(planner->vfs);
    /* A publish that has just ended may have dropped a spare. */
    exact &= blob->refs > 1;
    tm_blob_unref(blob);
    if (!read)
        return TM_VERDICT_UNKNOWN;
    return exact || tm_codes_refuse(codes, why) ? TM_VERDICT_GOOD : TM_VERDICT_WANTING;
}

static TmVerdict judge_own(const Planner *planner, const TmNode *node, TmRole role, GError **why)
{
    TmContent own = tm_node_content(node);
    TmVerdict verdict = judge(planner, node, own, role, why);
    if (verdict != TM_VERDICT_GOOD || !own.blob || own.blob->state >= TM_BLOB_WHOLE || !node->detail->writers)
        return verdict;
    if (planner->take_open) {
        g_ptr_array_add(planner->plan->open, tm_node_model_path(node, NULL));
        return verdict;
    }
    tm_set_error(why, EBUSY,
                 "unfinished: it is open for writing, and has not been written from first byte to last");
    return TM_VERDICT_WANTING;
}

/* The first spare that is good, or else the origin. */
static TmVerdict fall_back(const Planner *planner, const TmNode *node, TmRole role, TmContent *chosen,
                           GError **error)
{
    TmContent own = tm_node_content(node);
    /* An older value is better than none when its successor was cut short by no fault of the writer. */
    bool cut_short = own.blob && own.blob->state < TM_BLOB_WHOLE;
    for (size_t i = 0; i <= TM_MAX_SPARES && (!own.lapsed || cut_short); i++) {
        TmBlob *spare = i < TM_MAX_SPARES ? tm_node_content(node).spares[i] : NULL;
        *chosen = (TmContent){own.origin, .blob = spare, .replaces = spare ? own.replaces : NULL};
        g_autoptr(GError) why = NULL;
        TmVerdict verdict = judge(planner, node, *chosen, role, &why);
        if (verdict == TM_VERDICT_UNKNOWN)
            g_propagate_error(error, g_steal_pointer(&why));
        if (verdict == TM_VERDICT_GOOD || verdict == TM_VERDICT_UNKNOWN)
            return verdict;
    }
    *chosen = (TmContent){0};
    return TM_VERDICT_WANTING;
}

/* Picks the file's own content, or what it was replacing, or nothing (all NULL). */
static bool choose_content(const Planner *planner, const TmNode *node, TmRole role, TmContent *chosen,
                           GError **error)
{
    g_autoptr(GError) problem = NULL;
    *chosen = tm_node_content(node);
    TmVerdict verdict = judge_own(planner, node, role, &problem);
    if (verdict == TM_VERDICT_UNKNOWN)
        return tm_fail(error, problem->code, "%s", problem->message);
    if (problem && (verdict = fall_back(planner, node, role, chosen, error)) == TM_VERDICT_UNKNOWN)
        return false;
    const char *refusal = node->detail ? node->detail->refusal : NULL;
    if (refusal || problem) {
        static const char *const keeps[] = {[TM_ROLE_TENSOR] = "; the archive keeps the earlier tensor",
                                            [TM_ROLE_METADATA] = "; the archive keeps the earlier metadata",
                                            [TM_ROLE_COMPANION] = "; the model keeps the earlier file",
                                            [TM_ROLE_CONFIG] = "; the model keeps the earlier file"};
        const char *kept = keeps[role];
        leave_out(
            planner, node,
            g_strconcat(refusal ? refusal : problem->message, verdict == TM_VERDICT_GOOD ? kept : NULL, NULL),
            !problem);
    }
    return true;
}

bool tm_node_value(TmVfs *vfs, const TmNode *node, TmContent *chosen, GError **error)
{
    g_autoptr(GError) problem = NULL;
    *chosen = tm_node_content(node);
    TmVerdict verdict = tm_judge(*chosen, TM_ROLE_TENSOR, &problem);
    if (verdict == TM_VERDICT_UNKNOWN)
        return tm_fail(error, EIO, "%s", problem->message);
    return verdict == TM_VERDICT_GOOD ||
           fall_back(&(Planner){.vfs = vfs}, node, TM_ROLE_TENSOR, chosen, error) != TM_VERDICT_UNKNOWN;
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
            .id = tm_item_other_id(content.blob->edition),
            .dtype = npy->tensor.dtype,
            .narrow = npy->mark || !widened ? npy->mark : content.replaces,
            .exactness = &content.blob->exactness,
            .home = origin,
            .slot = content.blob->stub ? content.blob->stub->slot : NULL,
        };
        g_ptr_array_add(planner->plan->versions, tm_blob_hold(content.blob));
    } else {
        item = tm_item_from_source(origin, content.origin.index);
    }
    item.name = namesake ? namesake->name : g_string_chunk_insert(planner->plan->names, name);
    item.home = namesake ? namesake : item.home;
    item.replaces = content.replaces;
    return item;
}

/* Two paths can spell one name, as a.b.npy and a/b.npy do with --tree. Ours wins. */
static void settle_rivals(const Planner *planner, guint index, const TmNode *node, const char *path,
                          TmItem item)
{
    g_autoptr(GString) ours = g_string_new(NULL);
    tm_checkpoint_path(planner->vfs->source, item.name, &planner->vfs->tree->names, ours);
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
    g_autofree char *name =
        tm_checkpoint_name_at(planner->vfs->source, path, &planner->vfs->tree->names, &why);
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

static mode_t readers_of(const Planner *planner, const TmNode *node)
{
    return tm_readers(tm_node_attrs(planner->vfs->tree, node).mode);
}

static void add_file(const Planner *planner, const TmNode *node, TmRole role, TmContent content)
{
    const TmCheckpoint *source = planner->vfs->source;
    TmBlob *blob = content.blob;
    g_autofree char *path = tm_node_model_path(node, NULL);
    if (role == TM_ROLE_METADATA) {
        tm_plan_set_metadata(planner->plan, (size_t)tm_checkpoint_place(source, path),
                             blob ? blob->metadata
                                  : tm_checkpoint_component(source, content.origin.index)->metadata);
    } else {
        TmPlanFile file = {.path = g_steal_pointer(&path)};
        if (blob)
            file = (TmPlanFile){file.path,
                                {blob->file, 0, blob->size},
                                tm_mix(blob->sum, blob->number) | 1,
                                readers_of(planner, node)};
        g_array_append_val(planner->plan->files, file);
    }
    if (blob)
        g_ptr_array_add(planner->plan->versions, tm_blob_hold(blob));
}

/* A mutex is not fair, so the readers need a moment to wake up. */
static void let_readers_in(TmVfs *vfs)
{
    tm_unlock(vfs);
    g_usleep(1);
    tm_lock(vfs);
}

static bool looks_like_litter(const TmBlob *blob)
{
    /* How an AppleDouble file, a .DS_Store and a Thumbs.db begin. */
    static const char *const magics[] = {"\0\5\x16\7", "\0\0\0\1", "\xd0\xcf\x11\xe0"};
    char head[4];
    if (blob->size < sizeof head || !tm_file_read(blob->file, head, sizeof head, 0, NULL))
        return blob->size == 0;
    for (size_t i = 0; i < G_N_ELEMENTS(magics); i++)
        if (memcmp(head, magics[i], sizeof head) == 0)
            return true;
    return false;
}

/* An array is somebody's work under any name, and so may be a file that was moved there. */
static bool is_litter(const TmNode *node)
{
    TmBlob *blob = tm_node_content(node).blob;
    return tm_names_is_litter(node->name) && blob &&
           (node->detail->first_name ? !tm_blob_is_complete(blob) : looks_like_litter(blob));
}

static bool walk(const Planner *planner, GError **error)
{
    TmVfs *vfs = planner->vfs;
    unsigned count = 0;
    const TmNode *end = vfs->model ? NULL : vfs->tree->live;
    for (const TmNode *node = vfs->tree->root; node != end; node = tm_node_next(vfs->tree, node)) {
        /* A refresh may replace the nodes of the live model meanwhile. */
        if (++count % NODES_AT_A_TIME == 0 && !tm_node_is_live(node))
            let_readers_in(vfs);
        TmRole role = tm_role_of(vfs, node);
        TmContent content = {0};
        if (!node->folder && tm_node_content(node).origin.kind != TM_ORIGIN_MADE && !is_litter(node) &&
            !choose_content(planner, node, role, &content, error))
            return false;
        if (!content.blob && !content.origin.kind)
            continue;
        if (content.blob && role < TM_ROLE_COMPANION)
            planner->plan->readers &= readers_of(planner, node);
        if (role == TM_ROLE_TENSOR)
            add_tensor(planner, node, content);
        else
            add_file(planner, node, role, content);
    }
    return true;
}

static gint unless_closed(gconstpointer handle, G_GNUC_UNUSED gconstpointer data)
{
    return !((const TmHandle *)handle)->closed;
}

/* The kernel releases a file a moment after its close has returned. One that it does not is still open. A
 * release cannot be served during another's pause. */
static void await_releases(TmVfs *vfs)
{
    gint64 end = g_get_monotonic_time() + RELEASE_PATIENCE_US;
    for (const GList *closed; (closed = g_list_find_custom(vfs->writing, NULL, unless_closed));) {
        if (vfs->pauses) {
            tm_await_turn(vfs, NULL);
            end = g_get_monotonic_time() + RELEASE_PATIENCE_US;
        } else if (g_get_monotonic_time() < end) {
            tm_cond_wait_until(&vfs->freed, &vfs->lock, end);
        } else {
            ((TmHandle *)closed->data)->closed = false;
        }
    }
}

void tm_vfs_pause(TmVfs *vfs, bool still)
{
    TM_LOCKED(vfs);
    await_releases(vfs);
    /* Values over codes are read to be judged. */
    tm_pause(vfs, still || vfs->source->has_codes);
}

void tm_vfs_proceed(TmVfs *vfs)
{
    TM_LOCKED(vfs);
    tm_proceed(vfs);
}

TmPlan *tm_vfs_plan(TmVfs *vfs, bool take_open, GError **error)
{
    g_autoptr(TmPlan) plan = tm_plan_new(vfs->source);
    g_autoptr(GPtrArray) nodes = g_ptr_array_new();
    g_autoptr(GHashTable) places = g_hash_table_new(g_str_hash, g_str_equal);
    const Planner planner = {vfs, plan, take_open, nodes, places};
    tm_lock(vfs);
    plan->changes = vfs->changes;
    plan->piled = vfs->stage && vfs->stage->blobs.piles.limit;
    plan->refusal = plan->piled ? vfs->stage->blobs.piles.refusal : NULL;
    bool ok = walk(&planner, error);
    if (!ok)
        tm_plan_let_go(plan);
    tm_unlock(vfs);
    tm_plan_sort(plan);
    return ok ? g_steal_pointer(&plan) : NULL;
}

bool tm_vfs_pledge(TmVfs *vfs, TmPlan *plan, GError **error)
{
    TM_LOCKED(vfs);
    bool ok = plan->pledged = true;
    for (guint i = 0; i < plan->versions->len; i++) {
        TmBlob *blob = plan->versions->pdata[i];
        blob->pins++;
        ok = ok && tm_whole_accept(vfs, blob, error);
    }
    return ok;
}

void tm_vfs_forget_removals(TmVfs *vfs, bool keep_types)
{
    TM_LOCKED(vfs);
    tm_removed_forget(&vfs->removed, keep_types);
    tm_free_places(vfs);
}

void tm_vfs_release_plan(TmVfs *vfs, TmPlan *plan)
{
    TM_LOCKED(vfs);
    tm_plan_let_go(plan);
    for (TmNode *node = vfs->tree->root; plan->pledged && node; node = tm_node_next(vfs->tree, node))
        tm_content_drop_spares(vfs, node);
}
