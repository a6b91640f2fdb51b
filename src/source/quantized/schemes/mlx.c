/* MLX. Its shapes fix only the product of the bits and the group's size. */
#include "source/quantized/layer.h"

#include <string.h>

/* The bits and the group are MLX's defaults. */
typedef struct {
    const char *name;
    uint64_t bits;
    uint64_t group;
    const TmDtype *levels;
    const TmDtype *scales; /* which are labelled as bytes; NULL for floats with biases */
} Mode;

static const Mode modes[] = {
    {"affine", 4, 64, NULL, NULL},
    {"mxfp4", 4, 32, TM_TYPE(F4), TM_TYPE(F8_E8M0)},
    {"mxfp8", 8, 32, TM_TYPE(F8_E4M3), TM_TYPE(F8_E8M0)},
    {"nvfp4", 4, 16, TM_TYPE(F4), TM_TYPE(F8_E4M3)},
};

static bool matches(const TmLayer *layer)
{
    return tm_layer_is(layer, "weight", TM_TYPE(U32)) && layer->codes->rank >= 2 &&
           (layer->settings->methods->len || tm_layer_find(layer, "scales"));
}

static Mode mode_of(const TmLayer *layer)
{
    g_autofree char *key = tm_layer_key(layer);
    const cJSON *own = g_hash_table_lookup(layer->method->members, key);
    Mode mode = modes[0];
    const cJSON *said[3];
    const char *const *keys = TM_NAMES("mode", "bits", "group_size");
    for (size_t i = 0; i < G_N_ELEMENTS(said); i++)
        said[i] = cJSON_IsObject(own) ? tm_setting(own, keys[i])
                                      : g_hash_table_lookup(layer->method->members, keys[i]);
    for (size_t i = 0; cJSON_IsString(said[0]) && i < G_N_ELEMENTS(modes); i++)
        if (g_ascii_strcasecmp(said[0]->valuestring, modes[i].name) == 0)
            mode = modes[i];
    mode.bits = said[1] ? tm_count_of(said[1]) : mode.bits;
    mode.group = said[2] ? tm_count_of(said[2]) : mode.group;
    return mode;
}

static bool take_scales(TmLayer *layer, Mode mode, GError **error)
{
    TmScaled *scaled = &layer->scaled;
    if (!mode.scales)
        return tm_layer_plane(layer, "scales", NULL, layer->rank, layer->shape, false, &scaled->scales,
                              error) &&
               tm_layer_plane(layer, "biases", NULL, layer->rank, layer->shape, false, &scaled->biases,
                              error);
    const TmTensor *scales = tm_layer_need(layer, "scales", TM_TYPE(U8), layer->rank, layer->shape, error);
    if (scales)
        scaled->scales = tm_plane_of(scales, mode.scales, false);
    scaled->levels = mode.levels;
    return scales != NULL;
}

static bool build(TmLayer *layer, GError **error)
{
    const TmTensor *codes = layer->codes;
    Mode mode = mode_of(layer);
    uint32_t last = codes->rank - 1;
    if (mode.bits < 2 || mode.bits > 8 || mode.bits == 7 || (mode.levels && mode.bits != mode.levels->bits) ||
        !mode.group || codes->shape[last] * 32 % (mode.bits * mode.group))
        return tm_fail(error, EINVAL, "the bits and the group_size in config.json do not fit it");
    tm_layer_set_matrix(layer, 1, codes->shape[last] * 32 / mode.bits, mode.group);
    tm_layer_set_codes(layer, false, (unsigned)mode.bits, TM_ALONG);
    layer->rank = codes->rank;
    memcpy(layer->shape, codes->shape, codes->rank * sizeof(uint64_t));
    layer->shape[last] = layer->scaled.columns / mode.group;
    bool ok = take_scales(layer, mode, error);
    layer->shape[last] = layer->scaled.columns;
    return ok || tm_fail_prefix(error, "in the mode '%s', ", mode.name);
}

const TmScheme tm_mlx_scheme = {"MLX", TM_NAMES("mlx"), matches, build, .axes = TM_CONV1D_AS_LINEAR};
