#include "source/computed/merge.h"

#include "format/text.h"
#include "source/computed/computing.h"
#include "source/computed/ends.h"
#include "source/quantized/dequantize.h"
#include "source/selection.h"
#include "tensor/difference.h"

typedef struct {
    const TmCheckpoint *checkpoint;
    const char **names; /* by index; NULL for one that is left out */
    GHashTable *by_name;
} Party;

static void party_clear(gpointer data)
{
    g_free(((Party *)data)->names);
    g_hash_table_unref(((Party *)data)->by_name);
}

static const char *title_of(const TmCheckpoint *checkpoint)
{
    return ((const TmLease *)checkpoint->leases->pdata[0])->shown;
}

static bool add_party(GArray *parties, TmCheckpoint *checkpoint, TmSelection *selection, GError **error)
{
    Party party = {checkpoint, g_new0(const char *, checkpoint->tensors->len + 1),
                   g_hash_table_new(g_str_hash, g_str_equal)};
    g_array_append_val(parties, party);
    if (tm_looks_quantized(checkpoint))
        return tm_fail(error, EINVAL, "%s is quantized, and codes cannot be merged; add --dequantize",
                       title_of(checkpoint));
    for (guint i = 0; i < checkpoint->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(checkpoint, i);
        party.names[i] = tensor->name;
        if (selection &&
            !tm_selection_name(selection, tensor->name, &checkpoint->arena, &party.names[i], error))
            return false;
        if (party.names[i] && !g_hash_table_insert(party.by_name, (char *)party.names[i], (gpointer)tensor))
            return tm_fail(error, EEXIST, "--rename gives two tensors of %s the name '%.200s'",
                           title_of(checkpoint), party.names[i]);
    }
    return true;
}

static bool check_has_all(const Party *party, const Party *other, GError **error)
{
    for (guint i = 0; i < other->checkpoint->tensors->len; i++)
        if (other->names[i] && !g_hash_table_contains(party->by_name, other->names[i]))
            return tm_fail(error, EINVAL,
                           "cannot merge '%.200s': it is in %s, but not in %s; --exclude or --rename it",
                           other->names[i], title_of(other->checkpoint), title_of(party->checkpoint));
    return true;
}

static bool check_pair(const TmTensor *a, const TmTensor *b, const Party *first, const Party *second,
                       GError **error)
{
    if (!tm_tensors_same_shape(a, b)) {
        g_autofree char *x = tm_shape_text(a->shape, a->rank);
        g_autofree char *y = tm_shape_text(b->shape, b->rank);
        return tm_fail(error, EINVAL, "it is %s in %s, but %s in %s", x, title_of(first->checkpoint), y,
                       title_of(second->checkpoint));
    }
    bool same = tm_dtype_castable(a->dtype) && tm_dtype_castable(b->dtype);
    const TmDtype *type = tm_dtype_castable(a->dtype) ? b->dtype : a->dtype;
    return same ||
           (tm_tensors_identical(a, b, &same, NULL, error) &&
            (same || tm_fail(error, EINVAL,
                             "tensors of %s must be equal, and it differs between %s and %s; --exclude it",
                             type->name, title_of(first->checkpoint), title_of(second->checkpoint))));
}

/* The result has the first's config, so a head that is tied there must come out like the embedding. */
static bool check_ties(TmCheckpoint *first, TmCheckpoint *other, GError **error)
{
    if (first->components->len != 1 || other->components->len != 1)
        return true;
    g_autoptr(TmHost) a = tm_ends_open(first, first->components->pdata[0], error);
    bool stored = false;
    for (guint i = 0; a && a->embedding && a->head_is_tied && i < a->weights->all->len; i++)
        stored |= tm_ends_is_head(a, tm_weights_at(a->weights, i)->name);
    if (!stored)
        return a != NULL;
    g_autoptr(TmHost) b = tm_ends_open(other, other->components->pdata[0], error);
    return b && (b->head_is_tied || !b->weights->standard ||
                 tm_fail(error, EINVAL,
                         "the head is tied to the embedding in %s, but not in %s; set tie_word_embeddings to "
                         "false in the config of the first",
                         title_of(first), title_of(other)));
}

static bool merge_tensor(TmCheckpoint *checkpoint, guint index, const GArray *parties, TmMerger *merger,
                         TmMerging merging, GError **error)
{
    const Party *first = &g_array_index(parties, Party, 0);
    TmTensor *tensor = &g_array_index(checkpoint->tensors, TmTensor, index);
    g_autofree TmTensor *inputs = g_new(TmTensor, parties->len);
    for (guint i = 0; i < parties->len; i++) {
        inputs[i] = *(const TmTensor *)g_hash_table_lookup(first[i].by_name, first->names[index]);
        if (i > 0 && !check_pair(tensor, &inputs[i], first, &first[i], error))
            return tm_fail_prefix(error, "cannot merge '%.200s': ", first->names[index]);
    }
    if (!tm_dtype_castable(tensor->dtype) || tensor->size == 0)
        return true;
    merging.inputs = inputs;
    TmTensor merged = merger(merging);
    g_ptr_array_add(checkpoint->borrowed, tensor->encoding);
    g_ptr_array_add(checkpoint->borrowed, merged.encoding);
    *tensor = tm_rounded(&merged, tensor);
    return true;
}

bool tm_merge(TmCheckpoint *checkpoint, TmCheckpoint *const *others, size_t count, TmOpening how,
              GError **error)
{
    const TmComputing *computing = how.computing;
    g_autoptr(GArray) parties = g_array_new(FALSE, FALSE, sizeof(Party));
    g_array_set_clear_func(parties, party_clear);
    bool ok = true;
    for (size_t i = 0; ok && i <= count; i++)
        ok = add_party(parties, i ? others[i - 1] : checkpoint, how.selection, error);
    const Party *first = &g_array_index(parties, Party, 0);
    for (size_t i = 1; ok && i <= count; i++)
        ok = check_has_all(&first[i], first, error) && check_has_all(first, &first[i], error) &&
             check_ties(checkpoint, others[i - 1], error);
    double *weights = tm_arena_allocate(&checkpoint->arena, (count + 1) * sizeof(double));
    for (size_t i = 0; i <= count; i++)
        weights[i] = i < computing->weights->len ? g_array_index(computing->weights, double, i)
                     : computing->method->merger == tm_merge_slerp ? 0.5
                                                                   : 1;
    const TmMerging merging = {NULL, count + 1, weights, computing->density > 0 ? computing->density : 1};
    for (guint i = 0; ok && i < checkpoint->tensors->len; i++)
        ok = !first->names[i] ||
             merge_tensor(checkpoint, i, parties, computing->method->merger, merging, error);
    for (guint i = 0; ok && i < checkpoint->components->len; i++)
        tm_component_note(checkpoint->components->pdata[i], "merged %zu checkpoints by %s", count + 1,
                          computing->method->name);
    return ok;
}
