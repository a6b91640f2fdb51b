#include "source/quantized/axes.h"

#include <string.h>

static void survey(TmAxes *axes, const cJSON *config)
{
    const char *type = tm_setting_text(config, "model_type");
    axes->typed |= *type != '\0';
    axes->conv1d |= g_strv_contains(TM_NAMES("gpt2", "gpt-sw3", "openai-gpt", "imagegpt",
                                             "decision_transformer", "clvp_decoder", "jais", "btlm"),
                                    type);
    axes->linear |= g_strv_contains(TM_NAMES("gpt_bigcode", "qwen"), type);
    axes->kindred |= tm_setting(config, "n_embd") != NULL;
    if (!axes->vocabulary)
        axes->vocabulary = tm_setting_count(config, "vocab_size");
    for (const cJSON *member = config ? config->child : NULL; member; member = member->next)
        if (cJSON_IsObject(member))
            survey(axes, member);
}

TmAxes tm_axes_of(const cJSON *config)
{
    TmAxes axes = {0};
    survey(&axes, config);
    return axes;
}

bool tm_axes_is_conv1d(const TmAxes *axes, const char *layer, bool *conv1d, GError **error)
{
    bool named = g_strv_contains(TM_NAMES("c_attn", "q_attn", "kv_attn", "c_proj", "c_fc", "c_fc2"), layer);
    *conv1d = named && axes->conv1d;
    return !named || axes->conv1d != axes->linear || (!axes->conv1d && axes->typed && !axes->kindred) ||
           tm_fail(error, EINVAL,
                   "it may be a Linear, or a Conv1D that is stored transposed, and no config.json has a "
                   "model_type that tells");
}

bool tm_axes_is_embedding(const TmAxes *axes, const char *layer, uint64_t outputs, uint64_t inputs)
{
    if (g_strv_contains(TM_NAMES("embed_tokens", "wte", "word_embeddings", "embed_in", "tok_embeddings"),
                        layer))
        return true;
    return (strstr(layer, "emb") || strcmp(layer, "shared") == 0) && inputs == axes->vocabulary &&
           outputs != inputs;
}
