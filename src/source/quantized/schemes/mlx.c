/* MLX's affine mode. Its shapes fix only the product of the bits and the group's size. */
#include "source/quantized/layer.h"

#include <string.h>

static bool matches(const TmLayer *layer)
{
    return tm_layer_is(layer, "weight", TM_TYPE(U32)) && layer->codes->rank >= 2 &&
           (*layer->settings->method || tm_layer_find(layer, "scales"));
}

static bool build(TmLayer *layer, GError **error)
{
    const TmTensor *codes = layer->codes;
    g_autofree char *key = tm_layer_key(layer);
    const cJSON *config = layer->settings->config;
    const cJSON *own = cJSON_IsObject(tm_setting(config, key)) ? tm_setting(config, key) : config;
    uint64_t bits = tm_setting_count(own, "bits");
    uint64_t group = tm_setting_count(own, "group_size");
    if (!g_strv_contains(TM_NAMES("", "affine"), tm_setting_text(own, "mode")))
        return tm_fail(error, EINVAL, "its mode is '%.50s', and only affine is known",
                       tm_setting_text(own, "mode"));
    uint32_t last = codes->rank - 1;
    if (bits < 2 || bits > 8 || bits == 7 || !group || codes->shape[last] * 32 % (bits * group))
        return tm_fail(error, EINVAL, "the bits and the group_size in config.json do not fit it");
    TmScaled *scaled = &layer->scaled;
    tm_layer_set_matrix(layer, 1, codes->shape[last] * 32 / bits, group);
    tm_layer_set_codes(layer, false, (unsigned)bits, TM_ALONG);
    layer->rank = codes->rank;
    memcpy(layer->shape, codes->shape, codes->rank * sizeof(uint64_t));
    layer->shape[last] = scaled->columns / group;
    bool ok =
        tm_layer_plane(layer, "scales", NULL, layer->rank, layer->shape, false, &scaled->scales, error) &&
        tm_layer_plane(layer, "biases", NULL, layer->rank, layer->shape, false, &scaled->biases, error);
    layer->shape[last] = scaled->columns;
    return ok;
}

const TmScheme tm_mlx_scheme = {"MLX", TM_NAMES("mlx"), NULL, matches, build};
