#include "source/computed/ends.h"

#include <string.h>

static bool share_storage(const TmTensor *a, const TmTensor *b)
{
    return a->file == b->file && a->offset == b->offset;
}

static const TmWeight *find_embedding(const TmWeights *weights)
{
    const TmWeight *first = NULL;
    bool alone = true;
    for (guint i = 0; i < weights->all->len; i++) {
        const TmWeight *weight = tm_weights_at(weights, i);
        if (!tm_is_embedding_name(weight->name))
            continue;
        if (g_str_has_suffix(weight->name, "shared.weight"))
            return weight;
        first = first ? first : weight;
        alone &= share_storage(first->tensor, weight->tensor);
    }
    return alone ? first : NULL;
}

void tm_ends_find(TmHost *host)
{
    const TmWeight *embedding = find_embedding(host->weights);
    const cJSON *tying = tm_weights_tying(host->weights);
    if (!embedding)
        return;
    host->embedding = tm_host_parameter(host, embedding->tensor);
    host->head_is_tied = host->weights->standard && !cJSON_IsFalse(tying);
    for (guint i = 0; i < host->weights->all->len; i++) {
        const TmWeight *weight = tm_weights_at(host->weights, i);
        bool head = tm_is_head_name(weight->name);
        bool alike = tm_tensors_same_shape(weight->tensor, embedding->tensor);
        if (head)
            host->head_is_tied &= alike && (tying || share_storage(weight->tensor, embedding->tensor));
        if (head ? host->head_is_tied : alike && tm_is_embedding_name(weight->name))
            g_hash_table_insert(host->parameters, (char *)weight->name, host->embedding);
    }
}

bool tm_ends_untie(TmHost *host, const char *head, GError **error)
{
    for (guint i = 0; i < host->weights->all->len; i++)
        head = tm_is_head_name(tm_weights_at(host->weights, i)->name) ? tm_weights_at(host->weights, i)->name
                                                                      : head;
    head = head || !tm_weights_are_causal(host->weights) ? head : "lm_head.weight";
    const char *class = tm_weights_architecture(host->weights);
    if (!head && !strstr(class, "LM") && !strstr(class, "Generation") && !strstr(class, "PreTraining"))
        return true;
    if (!head || tm_is_set(tm_setting(host->config, "is_encoder_decoder")))
        return tm_fail(
            error, EINVAL,
            "it has trained one of the tied weights of %.100s alone, and tensormount cannot untie them",
            class);
    TmParameter *own = tm_host_parameter(host, host->embedding->original);
    *own = (TmParameter){own->original, host->embedding->now, true};
    g_hash_table_insert(host->parameters, (char *)tm_arena_text(&host->checkpoint->arena, head), own);
    g_tree_remove(host->component->metadata, head);
    host->head_is_tied = false;
    host->component->revision.untied = true;
    return true;
}

bool tm_ends_count_tokens(const TmTensor *tensor)
{
    const char *name = strrchr(tensor->name, '/') ? strrchr(tensor->name, '/') + 1 : tensor->name;
    return tm_is_embedding_name(name) || tm_is_head_name(name) || g_str_has_suffix(name, "lm_head.bias") ||
           g_str_has_suffix(name, "decoder.bias") || g_str_has_suffix(name, "predictions.bias");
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
        bool stale = tm_ends_count_tokens(weight->tensor) && now->rank &&
                     weight->tensor->shape[0] == revision->old_vocabulary &&
                     now->shape[0] != revision->vocabulary;
        if (stale || g_str_has_suffix(weight->name, "final_logits_bias"))
            return tm_fail(
                error, EINVAL,
                "it makes the vocabulary %" G_GUINT64_FORMAT
                " tokens, but has no '%.200s' of that size; save it with save_embedding_layers=True",
                revision->vocabulary, weight->name);
    }
    tm_component_note(host->component,
                      "the vocabulary has %" G_GUINT64_FORMAT " tokens and not %" G_GUINT64_FORMAT
                      "; the tokenizer is still the source's, so copy the adapter's over it",
                      revision->vocabulary, revision->old_vocabulary);
    return true;
}
