/* Tied weights that differ. A loader keeps one of them, or quietly unties them. It is the one rule that reads
 * values. */
#include "io/io.h"
#include "source/fit/weights.h"
#include "tensor/payload.h"

#include <string.h>

enum { PIECE = 1 << 20 };

typedef enum { EQUAL, DIFFERENT, UNKNOWN } Likeness;

/* As the narrower of their types, since a loader gives both one type. What cannot be read may not pass. */
static Likeness compare(const TmWeight *a, const TmWeight *b, GArray *misfits)
{
    if (!tm_tensors_same_shape(a->tensor, b->tensor) || !tm_dtype_castable(a->dtype) ||
        !tm_dtype_castable(b->dtype))
        return UNKNOWN;
    if (tm_share_storage(a->tensor, b->tensor) && !a->tensor->encoding && !b->tensor->encoding)
        return EQUAL;
    const TmDtype *type = a->dtype->bits <= b->dtype->bits ? a->dtype : b->dtype;
    uint64_t size = tm_payload_size(a->tensor, type);
    g_autofree char *buffer = g_malloc(2 * MIN(size, PIECE));
    for (uint64_t done = 0; done < size; done += PIECE) {
        size_t count = MIN(size - done, PIECE);
        g_autoptr(GError) why = NULL;
        if (!tm_payload_read(a->tensor, type, buffer, count, done, &why) ||
            !tm_payload_read(b->tensor, type, buffer + count, count, done, &why)) {
            if (why->code != ERANGE)
                tm_misfit(misfits, NULL, "'%.200s' and '%.200s' may be tied, and could not be compared: %s",
                          a->name, b->name, why->message);
            return UNKNOWN;
        }
        if (memcmp(buffer, buffer + count, count) != 0)
            return DIFFERENT;
    }
    return EQUAL;
}

/* With `sure`, the config says that they are tied. Otherwise their having been equal must. */
static void judge_pair(const TmWeights *now, const TmWeights *before, const char *first, const char *second,
                       bool sure, GArray *misfits)
{
    const TmWeight *a = tm_weights_find(now, first);
    const TmWeight *b = tm_weights_find(now, second);
    const TmWeight *old_a = tm_weights_find(before, first);
    const TmWeight *old_b = tm_weights_find(before, second);
    bool as_before = old_a && old_b && !(sure && cJSON_IsFalse(tm_weights_tying(before)));
    if (!a || !b || (!sure && !as_before) ||
        (as_before && a->tensor == old_a->tensor && b->tensor == old_b->tensor))
        return;
    if (compare(a, b, misfits) == DIFFERENT && (!as_before || compare(old_a, old_b, misfits) == EQUAL))
        tm_misfit(
            misfits, NULL,
            "'%.200s' and '%.200s' are tied, as tie_word_embeddings is not false, but they differ; give both "
            "the same values, remove the one that is stale, or set it to false",
            first, second);
}

/* A pickle stores tied weights once, whatever their names. Adds the later of each pair to `judged`. */
static void judge_shared(const TmWeights *now, const TmWeights *before, GHashTable *judged, GArray *misfits)
{
    g_autoptr(GHashTable) storages = tm_storages_new();
    for (guint i = 0; i < before->all->len; i++) {
        const TmWeight *weight = tm_weights_at(before, i);
        const TmWeight *first = g_hash_table_lookup(storages, weight);
        if (!first) {
            g_hash_table_add(storages, (gpointer)weight);
            continue;
        }
        g_hash_table_add(judged, (gpointer)first->name);
        g_hash_table_add(judged, (gpointer)weight->name);
        judge_pair(now, before, first->name, weight->name, false, misfits);
    }
}

/* Configs leave the key out where it has its default, which may be either. */
static void find_lost_end(const TmWeights *now, const TmWeights *before, GArray *misfits)
{
    const TmWeight *ends[2] = {0};
    for (guint i = 0; i < before->all->len; i++) {
        const TmWeight *weight = tm_weights_at(before, i);
        if (tm_is_embedding_name(weight->name) || tm_is_head_name(weight->name))
            ends[tm_is_head_name(weight->name)] = weight;
    }
    for (guint i = 0; i < now->all->len; i++)
        if (tm_is_head_name(tm_weights_at(now, i)->name))
            return;
    if (ends[0] && ends[1] && tm_weights_find(now, ends[0]->name) && tm_weights_are_causal(now) &&
        compare(ends[0], ends[1], misfits) == DIFFERENT)
        tm_misfit(misfits, NULL,
                  "tie_word_embeddings is not set, and '%.200s' is gone though it differed from '%.200s'; "
                  "put it back, or set it to true",
                  ends[1]->name, ends[0]->name);
}

TmFitRule tm_fit_ties;

void tm_fit_ties(const TmWeights *now, const TmWeights *before, GArray *misfits)
{
    const cJSON *tying = tm_weights_tying(now);
    if (cJSON_IsFalse(tying) || !now->standard)
        return;
    g_autoptr(GHashTable) judged = g_hash_table_new(g_str_hash, g_str_equal);
    if (before && !tying)
        find_lost_end(now, before, misfits);
    if (before)
        judge_shared(now, before, judged, misfits);
    const char *embedding = NULL;
    guint embeddings = 0;
    for (guint i = 0; i < now->all->len; i++)
        if (tm_is_embedding_name(tm_weights_at(now, i)->name) && embeddings++ == 0)
            embedding = tm_weights_at(now, i)->name;
    for (guint i = 0; embedding && i < now->all->len; i++) {
        const char *name = tm_weights_at(now, i)->name;
        bool head = tm_is_head_name(name);
        bool sure = head && tying && embeddings == 1 && tm_weights_are_causal(now) && !now->custom;
        if (name != embedding && (head || tm_is_embedding_name(name)) &&
            !(g_hash_table_contains(judged, name) && g_hash_table_contains(judged, embedding)))
            judge_pair(now, before, embedding, name, sure, misfits);
    }
}
