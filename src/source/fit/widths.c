/* The embedding and the head against the vocabulary, and the hidden size. */
#include "format/text.h"
#include "source/fit/weights.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    const char *const *keys;  /* the usual ones */
    const char *const *words; /* in any key that may state it too */
    uint32_t axis;
    const char *unit;
} Width;

static const Width vocabulary = {TM_NAMES("vocab_size"), TM_NAMES("vocab", "embedding_size"), 0, "rows"};
static const Width hidden = {TM_NAMES("hidden_size", "n_embd", "d_model", "dim"),
                             TM_NAMES("hidden_size", "hidden_dim", "n_embd", "d_model", "embed", "emb_"), 1,
                             "columns"};

/* Packed codes have other shapes. */
static bool is_plain_matrix(const TmWeight *weight)
{
    const TmTensor *tensor = weight->tensor;
    return tensor->rank == 2 && tensor->shape[1] > 1 && tensor->dtype->kind == TM_KIND_FLOAT &&
           tensor->dtype->bits >= 8;
}

static bool is_of_tokens(const TmWeight *weight)
{
    return (tm_is_embedding_name(weight->name) || tm_is_head_name(weight->name)) && is_plain_matrix(weight);
}

/* The size that states this length, or NULL. */
static const TmSize *stated_as(const TmWeights *weights, const Width *width, uint64_t length)
{
    for (guint i = 0; i < weights->sizes->len; i++) {
        const TmSize *size = tm_weights_size(weights, i);
        if (tm_count_of(size->value) != length || strstr(size->key, "position"))
            continue;
        for (const char *const *word = width->words; *word; word++)
            if (strstr(size->key, *word))
                return size;
        if (g_strv_contains(width->keys, size->key))
            return size;
    }
    return NULL;
}

static const TmSize *size_at(const TmWeights *weights, const char *path)
{
    for (guint i = 0; i < weights->sizes->len; i++)
        if (strcmp(tm_weights_size(weights, i)->path, path) == 0 &&
            tm_count_of(tm_weights_size(weights, i)->value))
            return tm_weights_size(weights, i);
    return NULL;
}

/* That of the language model, or NULL. */
static const TmSize *usual_size(const TmWeights *weights, const Width *width)
{
    const char *nest = NULL;
    tm_weights_text_config(weights, &nest);
    const TmSize *size = NULL;
    for (const char *const *key = width->keys; *key && !size; key++) {
        g_autofree char *path = g_strconcat(nest, *key, NULL);
        size = size_at(weights, path);
    }
    return size;
}

/* Some models add rows of their own to those that vocab_size states. These keys tell of it. */
static bool may_add_rows(const TmWeights *weights)
{
    for (guint i = 0; i < weights->sizes->len; i++)
        for (const char *const *word = TM_NAMES("codebook", "cross_attention_layers", "vocab_size_multiple",
                                                "divisible", "additional_vocab", "num_channels_audio");
             *word; word++)
            if (strstr(tm_weights_size(weights, i)->key, *word))
                return true;
    return weights->custom;
}

static void judge_width(const TmWeights *now, const TmWeights *before, const GPtrArray *tokens,
                        const Width *width, GArray *misfits)
{
    const TmSize *usual = now->standard ? usual_size(now, width) : NULL;
    /* A model of several parts has tables for other things under the same names. */
    guint fitting[2] = {0};
    for (guint i = 0; i < tokens->len; i++) {
        const TmWeight *weight = tokens->pdata[i];
        fitting[tm_is_head_name(weight->name)] +=
            stated_as(now, width, weight->tensor->shape[width->axis]) != NULL;
    }
    for (guint i = 0; i < tokens->len; i++) {
        const TmWeight *weight = tokens->pdata[i];
        uint64_t length = weight->tensor->shape[width->axis];
        if (stated_as(now, width, length))
            continue;
        const TmWeight *old = tm_weights_find(before, weight->name);
        const TmSize *size =
            old && is_plain_matrix(old) ? stated_as(before, width, old->tensor->shape[width->axis]) : NULL;
        if (size && usual && usual_size(before, width) &&
            tm_count_of(usual_size(before, width)->value) == tm_count_of(size->value))
            size = usual;
        else if (size)
            size = size_at(now, size->path);
        bool head = tm_is_head_name(weight->name);
        bool sure = usual && !fitting[head] && (!head || tm_weights_are_causal(now)) &&
                    (width == &vocabulary ? !may_add_rows(now) : !now->custom);
        size = size ? size : sure ? usual : NULL;
        if (size)
            tm_misfit(misfits,
                      g_strdup_printf("%s %d %" PRIu64 " %" PRIu64, size->path, head,
                                      tm_count_of(size->value), length),
                      "%s is %" PRIu64 ", but '%.200s' has %" PRIu64 " %s; set it to %" PRIu64
                      ", or resize the tensor",
                      size->path, tm_count_of(size->value), weight->name, length, width->unit, length);
    }
}

static bool has_axis(const TmTensor *tensor, uint64_t length)
{
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == length)
            return true;
    return false;
}

/* For a model with no tokens. Gives a tensor to show if none has that size anywhere. */
static const TmWeight *lacks_hidden_size(const TmWeights *weights, const TmSize *size)
{
    const TmWeight *example = NULL;
    for (guint i = 0; size && i < weights->all->len; i++) {
        const TmWeight *weight = tm_weights_at(weights, i);
        if (has_axis(weight->tensor, tm_count_of(size->value)))
            return NULL;
        if (!example && weight->tensor->rank == 1 &&
            (strcasestr(weight->name, "norm") || strstr(weight->name, "ln_")))
            example = weight;
    }
    return example;
}

static void judge_hidden_size(const TmWeights *now, const TmWeights *before, GArray *misfits)
{
    const TmSize *size = usual_size(now, &hidden);
    const TmWeight *example = lacks_hidden_size(now, size);
    if (!example)
        return;
    const TmSize *old = before ? usual_size(before, &hidden) : NULL;
    bool sure = now->standard && !now->custom && size_at(now, "num_hidden_layers") &&
                size_at(now, "num_attention_heads");
    if (sure || (old && !lacks_hidden_size(before, old)))
        tm_misfit(misfits, g_strdup_printf("%s %" PRIu64, size->path, tm_count_of(size->value)),
                  "%s is %" PRIu64 ", but no tensor has an axis of that length, and '%.200s' has %" PRIu64
                  " values; set it to the width of these weights",
                  size->path, tm_count_of(size->value), example->name, example->tensor->shape[0]);
}

/* How many of the embedding and the head it has, in any form. Sets *example to one of them. */
static guint count_ends(const TmWeights *weights, uint64_t rows, const TmWeight **example)
{
    guint count = 0;
    for (guint i = 0; i < weights->all->len; i++) {
        const TmWeight *weight = tm_weights_at(weights, i);
        bool named = tm_is_embedding_name(weight->name) || tm_is_head_name(weight->name);
        if (named || (weight->tensor->rank >= 2 && has_axis(weight->tensor, rows)) ||
            strstr(weight->name, "lm_head"))
            count++;
        *example = named ? weight : *example;
    }
    return count;
}

static void judge_ends(const TmWeights *now, const TmWeights *before, GArray *misfits)
{
    const TmSize *size = usual_size(now, &vocabulary);
    const TmWeight *example = NULL;
    if (!size)
        return;
    uint64_t rows = tm_count_of(size->value);
    bool untied = cJSON_IsFalse(tm_weights_tying(now));
    guint count = count_ends(now, rows, &example);
    if (count > untied || (count && !example))
        return;
    /* A base model may be saved beside the config of the whole. Its names then have no prefix. */
    bool bare = example && strchr(example->name, '.') == strrchr(example->name, '.') &&
                !tm_is_head_name(example->name);
    bool sure = tm_weights_are_causal(now) && !now->custom && !bare;
    const TmWeight *lost = NULL;
    bool same = before && strcmp(tm_weights_architecture(before), tm_weights_architecture(now)) == 0;
    if (!sure && !(same && count_ends(before, rows, &lost) > count && lost))
        return;
    if (count == 0)
        tm_misfit(misfits, g_strdup("no embedding"),
                  "%s is %" PRIu64 ", but no tensor has that many rows; add the embedding, such as '%.200s'",
                  size->path, rows, lost ? lost->name : "model.embed_tokens.weight");
    else
        tm_misfit(misfits, g_strdup("no head"),
                  "tie_word_embeddings is false, but there is only '%.200s'; add the %s, or set it to true",
                  example->name,
                  tm_is_head_name(example->name) ? "embedding" : "head, such as 'lm_head.weight'");
}

TmFitRule tm_fit_widths;

void tm_fit_widths(const TmWeights *now, const TmWeights *before, GArray *misfits)
{
    enum { MAX_TOKENS = 64 };
    g_autoptr(GPtrArray) tokens = g_ptr_array_new();
    for (guint i = 0; i < now->all->len && tokens->len < MAX_TOKENS; i++)
        if (is_of_tokens(tm_weights_at(now, i)))
            g_ptr_array_add(tokens, (gpointer)tm_weights_at(now, i));
    judge_width(now, before, tokens, &vocabulary, misfits);
    guint found = misfits->len;
    judge_width(now, before, tokens, &hidden, misfits);
    if (misfits->len == found)
        judge_hidden_size(now, before, misfits);
    judge_ends(now, before, misfits);
}
