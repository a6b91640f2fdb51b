/* compressed-tensors' integers that take a byte each: W8A8 and W4AFP8. */
#include "source/quantized/grid.h"

static bool matches(const TmLayer *layer)
{
    return layer->codes->dtype->id == TM_I8 && tm_layer_find(layer, "*_scale");
}

static bool has_group(const TmLayer *layer, const char *format)
{
    for (const cJSON *group = NULL; (group = tm_method_next_group(layer->method, format, group));) {
        const cJSON *weights = tm_setting(group, "weights");
        if ((!cJSON_IsFalse(tm_setting(weights, "symmetric")) || tm_layer_find(layer, "*_zero_point")) &&
            (!tm_is_ordered(weights) || !tm_setting_count(weights, "group_size")))
            return true;
    }
    return false;
}

static bool build(TmLayer *layer, GError **error)
{
    if (!has_group(layer, "int-quantized") && !has_group(layer, "naive-quantized"))
        return tm_fail(error, EINVAL,
                       "config.json has no group of the format int-quantized, or that needs a "
                       "weight_zero_point or an order of the columns");
    return tm_grid_build(layer, (TmGrid){"*_scale", .zero = "*_zero_point"}, error);
}

const TmScheme tm_w8_scheme = {"int-quantized", TM_NAMES("compressed-tensors"), matches, .build = build};
