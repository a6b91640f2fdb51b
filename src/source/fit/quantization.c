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

static char *layer_of(const char *name)
{
    const char *weight = g_strrstr(name, ".weight.");
    return g_strndup(name, (gsize)((weight ? weight + 1 : tm_last_name(name)) - name));
}

/* With new names, the scales may have been renamed. */
static void find_lost_scale(const TmWeights *now, const TmWeights *before, GArray *misfits)
{
    g_autoptr(GHashTable) layers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < now->all->len; i++) {
        const TmWeight *weight = tm_weights_at(now, i);
        if (!tm_weights_find(before, weight->name))
            return;
        if (weight->tensor->codes)
            g_hash_table_insert(layers, layer_of(weight->name), (gpointer)weight->name);
    }
    for (guint i = 0; g_hash_table_size(layers) && i < before->all->len; i++) {
        const TmWeight *old = tm_weights_at(before, i);
        const char *last = tm_last_name(old->name);
        if (tm_weights_find(now, old->name) || tm_is_activation_part(old->tensor) ||
            !(strstr(last, "scale") || g_strv_contains(TM_NAMES("absmax", "SCB", "qzeros"), last)))
            continue;
        g_autofree char *layer = layer_of(old->name);
        if (g_hash_table_contains(layers, layer)) {
            tm_misfit(misfits, NULL,
                      "the quantized '%.200s' has lost '%.200s'; put it back, or use --dequantize",
                      (char *)g_hash_table_lookup(layers, layer), old->name);
            return;
        }
    }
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
    if (before && now->standard)
        find_lost_scale(now, before, misfits);
    entry = before && !find_entry(now->config, false) ? find_entry(before->config, true) : NULL;
    if (entry && (weight = find_quantized(now, true)))
        tm_misfit(misfits, NULL,
                  "%.100s is gone, but '%.200s' is still quantized; put it back, or use --dequantize",
                  entry->string, weight->name);
}
