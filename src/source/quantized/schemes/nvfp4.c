/* NVFP4: four-bit floats, an FP8 scale for each 16 of them, and one float for the tensor. */
#include "source/quantized/layer.h"
#include "tensor/encodings/strided.h"

#include <string.h>

#define WHOSE "it may be ComfyUI's or modelopt's, which order it differently; "

enum { GROUP = 16, TILE_ROWS = 128, TILE_COLUMNS = 4 };

static bool set_codes(TmLayer *layer, TmPacking packing, GError **error)
{
    if (!tm_layer_check_rank(layer, 2, error))
        return false;
    tm_layer_set_matrix(layer, layer->codes->shape[0], layer->codes->shape[1] * 2, GROUP);
    tm_layer_set_codes(layer, false, 4, packing);
    layer->scaled.levels = TM_TYPE(F4);
    return true;
}

static bool set_scales(TmLayer *layer, GError **error)
{
    TmScaled *scaled = &layer->scaled;
    return tm_layer_plane(layer, "weight_scale", TM_TYPE(F8_E4M3),
                          TM_SHAPE(scaled->rows, tm_divide_up(scaled->columns, GROUP)), false,
                          &scaled->scales, error);
}

/* ComfyUI pads the scales to whole tiles, in each of which every 32nd row lies together. */
static bool set_tiled_scales(TmLayer *layer, GError **error)
{
    TmScaled *scaled = &layer->scaled;
    uint64_t down = tm_divide_up(scaled->rows, TILE_ROWS);
    uint64_t across = tm_divide_up(tm_divide_up(scaled->columns, GROUP), TILE_COLUMNS);
    const TmTensor *tiles = tm_layer_find(layer, "weight_scale");
    const TmDtype *type = tiles && tiles->dtype->id == TM_U8 ? TM_TYPE(U8) : TM_TYPE(F8_E4M3);
    if (!tm_layer_plane(layer, "weight_scale", type, TM_SHAPE(down * TILE_ROWS, across * TILE_COLUMNS), false,
                        &scaled->scales, error))
        return false;
    const uint64_t tile = (uint64_t)TILE_ROWS * TILE_COLUMNS;
    const TmTensor axes = {
        .dtype = type, .shape = (const uint64_t[]){down, 4, 32, across, TILE_COLUMNS}, .rank = 5};
    TmTensor *scales = &scaled->scales.tensor;
    scales->dtype = TM_TYPE(F8_E4M3);
    scales->encoding =
        tm_encoding_strided(&axes, (const uint64_t[]){across * tile, 4, 16, tile, 1}, scales->encoding);
    return true;
}

/* It pads the weight too, which only some of its writers record. */
static bool unpad(TmLayer *layer, GError **error)
{
    const cJSON *shape = tm_setting(layer->marker, "orig_shape");
    for (int axis = 0; shape && axis < 2; axis++) {
        uint64_t length = tm_count_of(cJSON_GetArrayItem(shape, axis));
        if (cJSON_GetArraySize(shape) != 2 || length == 0 || length > layer->shape[axis] ||
            layer->shape[axis] - length >= GROUP)
            return tm_fail(error, EINVAL, "the orig_shape in its marker does not fit it");
        layer->shape[axis] = *(axis ? &layer->scaled.columns : &layer->scaled.rows) = length;
    }
    return true;
}

static bool matches_packed(const TmLayer *layer)
{
    return tm_layer_is(layer, "weight_packed", TM_TYPE(U8)) && tm_layer_find(layer, "weight_global_scale");
}

static bool build_packed(TmLayer *layer, GError **error)
{
    return set_codes(layer, TM_ALONG, error) && set_scales(layer, error) &&
           tm_layer_scalar(layer, "weight_global_scale", &layer->scaled.divisor, error);
}

static bool matches_plain(const TmLayer *layer)
{
    const TmTensor *scale =
        tm_layer_is(layer, "weight", TM_TYPE(U8)) ? tm_layer_find(layer, "weight_scale") : NULL;
    return (scale && scale->dtype->id == TM_F8_E4M3) ||
           (tm_layer_is(layer, "weight", TM_TYPE(U8)) && tm_layer_find(layer, "weight_scale_2"));
}

static bool matches_modelopt(const TmLayer *layer)
{
    return tm_layer_entry(layer, "modelopt") && matches_plain(layer);
}

static bool build_modelopt(TmLayer *layer, GError **error)
{
    /* Only its export for diffusers writes that, and only when it was asked for one of these things. */
    if (layer->settings->in_header)
        return tm_fail(error, EINVAL,
                       "modelopt has put " TM_SETTINGS_KEY " into the metadata, so it may have padded the "
                       "weight or tiled its scales, and the files do not say; export it with no "
                       "enable_swizzle_layout, enable_layerwise_quant_metadata or padding_strategy");
    if (layer->marker)
        return tm_fail(error, EINVAL, WHOSE "it has the marks of both");
    return set_codes(layer, TM_ALONG, error) && set_scales(layer, error) &&
           tm_layer_scalar(layer, "weight_scale_2", &layer->scaled.factor, error);
}

static bool build_comfy(TmLayer *layer, GError **error)
{
    if (!layer->marker)
        return tm_fail(error, EINVAL,
                       WHOSE "comfy_quant, _quantization_metadata and hf_quant_config.json are all missing");
    return set_codes(layer, TM_ALONG_HIGH_FIRST, error) && set_tiled_scales(layer, error) &&
           unpad(layer, error) && tm_layer_scalar(layer, "weight_scale_2", &layer->scaled.factor, error);
}

const TmScheme tm_nvfp4_packed_scheme = {"NVFP4", TM_NAMES("", "compressed-tensors"), matches_packed,
                                         .build = build_packed};
const TmScheme tm_nvfp4_modelopt_scheme = {"NVFP4",        TM_NAMES("modelopt"), matches_modelopt,
                                           build_modelopt, TM_CONV1D_AS_LINEAR,  TM_NAMES("nvfp4")};
const TmScheme tm_nvfp4_comfy_scheme = {"NVFP4", TM_NAMES(""), matches_plain, build_comfy,
                                        .markers = TM_NAMES("nvfp4")};
