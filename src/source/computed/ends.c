#include "source/computed/ends.h"

#include <string.h>

/* The heads of transformers that are not `lm_head`, by model_type. */
static const char *const odd_heads[][2] = {
    {"biogpt", "output_projection"},
    {"convbert", "generator_lm_head"},
    {"distilbert", "vocab_projector"},
    {"electra", "generator_lm_head"},
    {"flaubert", "pred_layer.proj"},
    {"git", "output"},
    {"gpt_neox", "embed_out"},
    {"gpt_neox_japanese", "embed_out"},
    {"modernbert", "decoder"},
    {"modernbert-decoder", "decoder"},
    {"rwkv", "head"},
    {"trocr", "output_projection"},
    {"whisper", "proj_out"},
    {"xlm", "pred_layer.proj"},
    {"xlnet", "lm_loss"},
};

/* BERT and its kin have a `decoder` in these modules, whose bias is the module's own. */
#define AROUND_DECODERS "cls.predictions", "predictions", "lm_head"

static bool begin_together(const TmTensor *a, const TmTensor *b)
{
    return a->file == b->file && a->offset == b->offset;
}

static bool has_two_stacks(const TmHost *host)
{
    return tm_is_set(tm_setting(host->config, "is_encoder_decoder"));
}

/* Its module, if the model's type or its other tensors tell that. */
static const char *find_odd_head(TmHost *host)
{
    for (size_t i = 0; i < G_N_ELEMENTS(odd_heads); i++)
        if (strcmp(tm_setting_text(host->config, "model_type"), odd_heads[i][0]) == 0)
            return odd_heads[i][1];
    for (const char *const *around = TM_NAMES(AROUND_DECODERS); *around; around++) {
        for (const char *const *part = TM_NAMES(".dense.weight", ".transform.dense.weight"); *part; part++) {
            g_autofree char *name = g_strconcat(*around, *part, NULL);
            g_autofree char *head = g_strconcat(*around, ".decoder", NULL);
            if (tm_weights_find(host->weights, name))
                return tm_arena_text(&host->checkpoint->arena, head);
        }
    }
    return NULL;
}

static bool is_in_head(const TmHost *host, const char *name, const char *parameter)
{
    return host->odd_head && g_str_has_prefix(name, host->odd_head) &&
           strcmp(name + strlen(host->odd_head), parameter) == 0;
}

bool tm_ends_is_head(const TmHost *host, const char *name)
{
    return tm_is_head_name(name) || is_in_head(host, name, ".weight");
}

/* The one that a head would be tied to, or NULL if that is not clear. */
static const TmWeight *find_embedding(const TmWeights *weights)
{
    const TmWeight *first = NULL;
    const TmWeight *decoding = NULL;
    bool alone = true;
    for (guint i = 0; i < weights->all->len; i++) {
        const TmWeight *weight = tm_weights_at(weights, i);
        if (!tm_is_embedding_name(weight->name))
            continue;
        if (g_str_has_suffix(weight->name, "shared.weight"))
            return weight;
        first = first ? first : weight;
        alone &= begin_together(first->tensor, weight->tensor);
        if (g_str_has_prefix(weight->name, "decoder.") || g_str_has_prefix(weight->name, "model.decoder."))
            decoding = weight;
    }
    return alone ? first : decoding;
}

/* A pickle stores tied weights once, whatever their names. Whether the head is tied is the config's to say.
 */
static void join_shared(TmHost *host)
{
    g_autoptr(GHashTable) storages = tm_storages_new();
    for (guint i = 0; i < host->weights->all->len; i++) {
        const TmWeight *weight = tm_weights_at(host->weights, i);
        if (weight->tensor->encoding || weight->tensor->size == 0 || tm_ends_is_head(host, weight->name))
            continue;
        const TmWeight *first = g_hash_table_lookup(storages, weight);
        if (!first)
            g_hash_table_add(storages, (gpointer)weight);
        else if (!g_hash_table_contains(host->parameters, weight->name))
            g_hash_table_insert(host->parameters, (char *)weight->name, tm_host_find(host, first->name));
    }
}

/* The bias of the module around a `decoder`, or NULL. */
static TmParameter *find_outer_bias(TmHost *host)
{
    if (!host->odd_head || !g_str_has_suffix(host->odd_head, ".decoder"))
        return NULL;
    g_autoptr(GString) name = g_string_new(host->odd_head);
    g_string_append(g_string_truncate(name, name->len - strlen("decoder")), "bias");
    return tm_host_find(host, name->str);
}

static void find_ties(TmHost *host)
{
    const TmWeight *embedding = find_embedding(host->weights);
    const cJSON *tying = tm_weights_tying(host->weights);
    /* T5 has one embedding even where its head is apart. */
    bool copies = embedding && g_str_has_suffix(embedding->name, "shared.weight") &&
                  (!cJSON_IsFalse(tying) || strstr(tm_setting_text(host->config, "model_type"), "t5"));
    host->odd_head = find_odd_head(host);
    host->embedding = embedding ? tm_host_parameter(host, embedding->tensor) : NULL;
    host->head_is_tied = host->weights->standard && !cJSON_IsFalse(tying);
    for (guint i = 0; embedding && i < host->weights->all->len; i++) {
        const TmWeight *weight = tm_weights_at(host->weights, i);
        bool head = tm_ends_is_head(host, weight->name);
        bool alike = tm_tensors_same_shape(weight->tensor, embedding->tensor);
        bool shared = begin_together(weight->tensor, embedding->tensor);
        if (head)
            host->head_is_tied &= alike && (tying || shared);
        if (head ? host->head_is_tied : alike && (copies || shared) && tm_is_embedding_name(weight->name))
            g_hash_table_insert(host->parameters, (char *)weight->name, host->embedding);
        if (host->head_is_tied && is_in_head(host, weight->name, ".bias") && find_outer_bias(host))
            g_hash_table_insert(host->parameters, (char *)weight->name, find_outer_bias(host));
    }
    join_shared(host);
}

TmHost *tm_ends_open(TmCheckpoint *checkpoint, TmComponent *component, GError **error)
{
    TmHost *host = tm_host_new(checkpoint, component, error);
    if (host)
        find_ties(host);
    return host;
}

TmParameter *tm_ends_find_omitted(TmHost *host, const char *name)
{
    if (is_in_head(host, name, ".bias"))
        return find_outer_bias(host);
    bool tied =
        tm_ends_is_head(host, name) ? host->head_is_tied : tm_is_embedding_name(name) && has_two_stacks(host);
    return tied ? host->embedding : NULL;
}

static bool was_saved_with_head(const TmHost *host)
{
    return g_regex_match_simple("LM|Generation|PreTraining|EncoderDecoder",
                                tm_weights_architecture(host->weights), G_REGEX_RAW, 0);
}

/* The name under which a loader would look for its weight, or NULL if that is not sure. */
static const char *name_head(TmHost *host, const char *called, bool causal)
{
    for (guint i = 0; i < host->weights->all->len; i++)
        if (tm_ends_is_head(host, tm_weights_at(host->weights, i)->name))
            return tm_weights_at(host->weights, i)->name;
    g_autofree char *odd = host->odd_head ? g_strconcat(host->odd_head, ".weight", NULL) : NULL;
    if (odd || called)
        return tm_arena_text(&host->checkpoint->arena, odd ? odd : called);
    bool usual = causal || tm_weights_are_causal(host->weights) ||
                 g_str_has_suffix(tm_weights_architecture(host->weights), "ForConditionalGeneration");
    return usual && !host->weights->custom ? "lm_head.weight" : NULL;
}

bool tm_ends_untie(TmHost *host, const char *head, bool causal, GError **error)
{
    if (!head && !causal && !was_saved_with_head(host))
        return true;
    head = name_head(host, head, causal);
    /* With two stacks, the setting unties their embeddings too, or scales the output. */
    if (!head || !host->embedding || (has_two_stacks(host) && !host->odd_head))
        return tm_fail(
            error, EINVAL,
            "it has trained one of the tied weights of %.100s alone, and tensormount cannot untie them",
            tm_weights_architecture(host->weights));
    TmParameter *own = tm_host_parameter(host, host->embedding->original);
    *own = (TmParameter){own->original, host->embedding->now, true};
    g_hash_table_insert(host->parameters, (char *)head, own);
    g_tree_remove(host->component->metadata, head);
    TmParameter *bias = find_outer_bias(host);
    if (bias) {
        g_autofree char *name = g_strconcat(host->odd_head, ".bias", NULL);
        g_hash_table_insert(host->parameters, (char *)tm_arena_text(&host->checkpoint->arena, name), bias);
        g_tree_remove(host->component->metadata, name);
        bias->changed = true;
    }
    host->head_is_tied = false;
    host->component->revision.untied = true;
    return true;
}

bool tm_ends_count_tokens(const TmHost *host, const TmTensor *tensor)
{
    const char *name = strrchr(tensor->name, '/') ? strrchr(tensor->name, '/') + 1 : tensor->name;
    return tm_is_embedding_name(name) || tm_ends_is_head(host, name) || is_in_head(host, name, ".bias") ||
           g_str_has_suffix(name, "lm_head.bias") || g_str_has_suffix(name, "predictions.bias");
}

static bool states_vocabulary(const TmWeights *weights, uint64_t count)
{
    for (guint i = 0; i < weights->sizes->len; i++)
        if (strcmp(tm_weights_size(weights, i)->key, "vocab_size") == 0 &&
            tm_count_of(tm_weights_size(weights, i)->value) == count)
            return true;
    return false;
}

bool tm_ends_follow_vocabulary(TmHost *host, GError **error)
{
    const TmParameter *resized = NULL;
    for (guint i = 0; i < host->owned->len; i++) {
        const TmParameter *each = host->owned->pdata[i];
        resized = tm_tensors_same_shape(each->original, &each->now) ? resized : each;
    }
    if (!resized)
        return true;
    TmRevision *revision = &host->component->revision;
    revision->old_vocabulary = resized->original->shape[0];
    revision->vocabulary = resized->now.shape[0];
    for (guint i = 0; i < host->weights->all->len; i++) {
        const TmWeight *weight = tm_weights_at(host->weights, i);
        const TmParameter *parameter = g_hash_table_lookup(host->parameters, weight->name);
        const TmTensor *now = parameter ? &parameter->now : weight->tensor;
        bool stale = tm_ends_count_tokens(host, weight->tensor) && now->rank &&
                     weight->tensor->shape[0] == revision->old_vocabulary &&
                     now->shape[0] != revision->vocabulary;
        if (stale || g_str_has_suffix(weight->name, "final_logits_bias"))
            return tm_fail(
                error, EINVAL,
                "it makes the vocabulary %" G_GUINT64_FORMAT
                " tokens, but has no '%.200s' of that size; save it with save_embedding_layers=True",
                revision->vocabulary, weight->name);
    }
    if (host->weights->standard && !states_vocabulary(host->weights, revision->old_vocabulary))
        return tm_fail(
            error, EINVAL,
            "it changes the size of the vocabulary, and the config has no vocab_size of %" G_GUINT64_FORMAT
            " that could follow; write that into it",
            revision->old_vocabulary);
    tm_component_note(host->component,
                      "the vocabulary has %" G_GUINT64_FORMAT " tokens and not %" G_GUINT64_FORMAT
                      "; the tokenizer is still the source's, so copy the adapter's over it",
                      revision->vocabulary, revision->old_vocabulary);
    return true;
}
