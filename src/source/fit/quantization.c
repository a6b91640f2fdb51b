/* A config that says quantized over plain weights, or that no longer does over codes. */
#include "format/config.h"
#include "source/fit/weights.h"
#include "source/quantized/settings.h"
#include "source/quantized/signs.h"

#include <string.h>

/* Other methods may quantize while loading, or only the activations. */
static bool promises_codes(const cJSON *entry)
{
    const char *method = tm_method_of(entry);
    const cJSON *group = NULL;
    if (strcmp(method, "compressed-tensors") == 0) {
        cJSON_ArrayForEach (group, tm_setting(entry, "config_groups"))
            if (tm_setting(group, "weights"))
                return !g_strv_contains(TM_NAMES("", "dense", "fakequant"), tm_setting_text(entry, "format"));
        return false;
    }
    return g_strv_contains(TM_NAMES("gptq", "awq", "auto-round", "bitsandbytes", "fp8", "fbgemm_fp8", "mxfp4",
                                    "mistral", "torchao"),
                           method) ||
           tm_setting(entry, "quant_algo") || (!*method && tm_setting(entry, "bits"));
}

static const cJSON *find_entry(const cJSON *config, bool promising)
{
    const cJSON *found = NULL;
    for (const cJSON *member = config->child; member && !found; member = member->next)
        if (cJSON_IsObject(member) && tm_config_is_quantization(member->string))
            found = !promising || promises_codes(member) ? member : NULL;
        else if (cJSON_IsObject(member))
            found = find_entry(member, promising);
    return found;
}

static const TmWeight *find_quantized(const TmWeights *weights, bool scaled)
{
    for (guint i = 0; i < weights->all->len; i++) {
        TmTensor tensor = *tm_weights_at(weights, i)->tensor;
        tensor.name = tm_weights_at(weights, i)->name;
        if (tm_is_quantized_part(&tensor) || tensor.codes || (!scaled && tm_may_be_codes(&tensor)))
            return tm_weights_at(weights, i);
    }
    return NULL;
}

static const TmWeight *find_matrix(const TmWeights *weights)
{
    const TmWeight *found = NULL;
    for (guint i = 0; i < weights->all->len; i++) {
        const TmWeight *weight = tm_weights_at(weights, i);
        if (weight->tensor->rank >= 2 && (!found || strpbrk(weight->name, "0123456789")))
            found = weight;
    }
    return found;
}

TmFitRule tm_fit_quantization;

void tm_fit_quantization(const TmWeights *now, const TmWeights *before, GArray *misfits)
{
    const cJSON *entry = find_entry(now->config, true);
    const TmWeight *weight = entry && !find_quantized(now, false) ? find_matrix(now) : NULL;
    if (weight)
        tm_misfit(
            misfits, g_strdup("not quantized"),
            "%.100s says that the weights are quantized, but they are plain, as '%.200s' is %s; remove it",
            entry->string, weight->name, weight->dtype->name);
    entry = before && !find_entry(now->config, false) ? find_entry(before->config, true) : NULL;
    if (entry && (weight = find_quantized(now, true)))
        tm_misfit(misfits, NULL,
                  "%.100s is gone, but '%.200s' is still quantized; put it back, or use --dequantize",
                  entry->string, weight->name);
}
