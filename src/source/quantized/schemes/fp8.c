/* FP8 whose scales multiply, under the names that its writers give them. */
#include "source/quantized/grid.h"

#include <string.h>

static const char *scale_name(const TmLayer *layer)
{
    for (const char *const *name = TM_NAMES("*_scale_inv", "*_scale"); *name; name++)
        if (tm_layer_find(layer, *name))
            return *name;
    return strcmp(layer->last, "weight") == 0 && tm_layer_find(layer, "scale_weight") ? "scale_weight" : NULL;
}

static bool matches(const TmLayer *layer)
{
    return tm_is_fp8(layer->codes->dtype) && scale_name(layer);
}

/* Despite its name, a scale_inv multiplies too, but for GPTQModel's. */
static bool build(TmLayer *layer, GError **error)
{
    const char *name = scale_name(layer);
    if (!*layer->method->name && g_str_has_suffix(name, "_inv") && tm_layer_find(layer, name)->rank < 2)
        return tm_fail(
            error, EINVAL,
            "its scale_inv multiplies for some writers and divides for others, and the config.json "
            "that would tell is missing or silent");
    return tm_grid_build(layer, (TmGrid){name, .zero = "*_zero_point"}, error);
}

static bool is_weight_with(const TmLayer *layer, const char *scale)
{
    return tm_is_fp8(layer->codes->dtype) && strcmp(layer->last, "weight") == 0 &&
           tm_layer_find(layer, scale);
}

static bool matches_mistral(const TmLayer *layer)
{
    return is_weight_with(layer, "qscale_weight");
}

static bool build_mistral(TmLayer *layer, GError **error)
{
    return tm_grid_build(layer, (TmGrid){.scale = "qscale_weight"}, error);
}

static bool matches_deepseek(const TmLayer *layer)
{
    return is_weight_with(layer, "scale");
}

static bool build_deepseek(TmLayer *layer, GError **error)
{
    return tm_grid_build(layer, (TmGrid){.scale = "scale"}, error);
}

const TmScheme tm_fp8_scheme = {"FP8", TM_NAMES("", "fp8", "fbgemm_fp8", "compressed-tensors"), matches,
                                build, .markers = TM_NAMES("float8_e4m3fn", "float8_e5m2")};
const TmScheme tm_mistral_scheme = {"Mistral's FP8", TM_NAMES("", "mistral", "fp8"), matches_mistral,
                                    .build = build_mistral};
const TmScheme tm_deepseek_scheme = {"FP8 with a scale that is DeepSeek's or unknown", TM_NAMES("fp8"),
                                     matches_deepseek, .build = build_deepseek};
