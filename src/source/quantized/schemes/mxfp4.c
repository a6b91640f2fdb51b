/* MXFP4: four-bit floats, and a power of two for each 32 of them. */
#include "source/quantized/layer.h"

#include <string.h>

enum { GROUP = 32 };

static bool set_scales(TmLayer *layer, const TmTensor *scales, bool transposed)
{
    layer->scaled.levels = TM_TYPE(F4);
    if (scales)
        layer->scaled.scales = tm_plane_of(scales, TM_TYPE(F8_E8M0), transposed);
    return scales != NULL;
}

static bool matches_gpt_oss(const TmLayer *layer)
{
    return layer->codes->dtype->id == TM_U8 && g_str_has_suffix(layer->last, "_blocks");
}

/* It stores [experts, outputs, inputs], and transformers wants [experts, inputs, outputs]. */
static bool build_gpt_oss(TmLayer *layer, GError **error)
{
    const uint64_t *stored = layer->codes->shape;
    if (!tm_layer_check_rank(layer, 4, error) ||
        !tm_layer_need(layer, "*", TM_TYPE(U8), TM_SHAPE(stored[0], stored[1], stored[2], GROUP / 2), error))
        return false;
    TmScaled *scaled = &layer->scaled;
    layer->name = g_strndup(layer->codes->name, strlen(layer->codes->name) - strlen("_blocks"));
    layer->rank = 3;
    layer->shape[0] = stored[0];
    layer->shape[1] = scaled->rows = stored[2] * GROUP;
    layer->shape[2] = scaled->columns = stored[1];
    scaled->block_rows = GROUP;
    scaled->block_columns = 1;
    TmTensor bytes = *layer->codes;
    bytes.rank = 3;
    bytes.shape = (const uint64_t[]){stored[0], stored[1], stored[2] * stored[3]};
    scaled->codes = tm_plane_of(&bytes, TM_TYPE(U8), true);
    scaled->codes.bits = 4;
    scaled->codes.packing = TM_DOWN;
    g_autofree char *last = g_strconcat(layer->name + (layer->last - layer->codes->name), "_scales", NULL);
    return set_scales(layer, tm_layer_need(layer, last, TM_TYPE(U8), 3, stored, error), true);
}

static bool matches_packed(const TmLayer *layer)
{
    return tm_layer_is(layer, "weight_packed", TM_TYPE(U8));
}

static bool build_packed(TmLayer *layer, GError **error)
{
    if (!tm_method_next_group(layer->method, "mxfp4-pack-quantized", NULL))
        return tm_fail(error, EINVAL,
                       "config.json does not give the format mxfp4-pack-quantized, and NVFP4's "
                       "weight_global_scale is missing");
    if (!tm_layer_check_rank(layer, 2, error))
        return false;
    const uint64_t *stored = layer->codes->shape;
    tm_layer_set_matrix(layer, stored[0], stored[1] * 2, GROUP);
    tm_layer_set_codes(layer, false, 4, TM_ALONG);
    return set_scales(layer,
                      tm_layer_need(layer, "weight_scale", TM_TYPE(U8),
                                    TM_SHAPE(stored[0], tm_divide_up(stored[1] * 2, GROUP)), error),
                      false);
}

const TmScheme tm_gpt_oss_scheme = {"MXFP4", TM_NAMES("", "mxfp4"), matches_gpt_oss, .build = build_gpt_oss};
const TmScheme tm_mxfp4_scheme = {"MXFP4", TM_NAMES("compressed-tensors"), matches_packed,
                                  .build = build_packed};
