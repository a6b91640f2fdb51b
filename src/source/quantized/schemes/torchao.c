/* torchao's FP8 and int8: _X_qdata, _X_scale and _X_zero_point. The header describes X under its name. */
#include "source/quantized/grid.h"
#include "source/quantized/known.h"

#include <string.h>

static bool matches(const TmLayer *layer)
{
    return *layer->last == '_' && g_str_has_suffix(layer->last + 1, "_qdata");
}

static bool read_description(const TmLayer *layer, cJSON **description, GError **error)
{
    const TmShard *shard = tm_checkpoint_shard_of(layer->checkpoint, layer->codes);
    const char *key = layer->name + strlen(shard->component->prefix);
    const char *text = g_tree_lookup(shard->metadata, key);
    text = text ? text : g_tree_lookup(shard->component->metadata, key);
    if (!text)
        return tm_is_fp8(layer->codes->dtype) || tm_fail(error, EINVAL, "the metadata does not describe it");
    g_autoptr(GBytes) bytes = g_bytes_new_static(text, strlen(text));
    *description = tm_settings_parse(bytes, error);
    return (*description && tm_known_check(TM_TORCHAO_TENSOR, *description, error)) ||
           tm_fail_prefix(error, "its metadata: ");
}

static bool build(TmLayer *layer, GError **error)
{
    int length = (int)MIN(strlen(layer->last + 1) - strlen("_qdata"), INT_MAX);
    g_autofree char *own = g_strndup(layer->last + 1, (gsize)length);
    g_autofree char *scale = g_strconcat("_", own, "_scale", NULL);
    g_autofree char *zero = g_strconcat("_", own, "_zero_point", NULL);
    g_autoptr(cJSON) description = NULL;
    layer->name = tm_layer_name(layer, own);
    if (!read_description(layer, &description, error))
        return false;
    if (!tm_is_fp8(layer->codes->dtype) && layer->codes->dtype->id != TM_I8)
        return tm_fail(error, EINVAL, "it is neither FP8 nor int8");
    const cJSON *part = NULL;
    cJSON_ArrayForEach (part, tm_setting(description, "_tensor_data_names"))
        if (g_strcmp0(cJSON_GetStringValue(part), "zero_point") == 0 && !tm_layer_find(layer, zero))
            return tm_fail(error, EINVAL, "its %.200s is missing", zero);
    const cJSON *size = tm_setting(tm_setting(description, "_data"), "block_size");
    int rank = cJSON_GetArraySize(size);
    TmBlock block = {tm_count_of(cJSON_GetArrayItem(size, rank - 2)),
                     tm_count_of(cJSON_GetArrayItem(size, rank - 1))};
    bool whole = tm_layer_find(layer, scale) && tm_tensor_elements(tm_layer_find(layer, scale)) == 1;
    return tm_grid_build(
        layer, (TmGrid){scale, zero, .block = block.columns && !whole ? block : (TmBlock){0}}, error);
}

const TmScheme tm_torchao_scheme = {"torchao", TM_NAMES("", "torchao"), matches, .build = build};
