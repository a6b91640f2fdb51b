/* NVFP4: four-bit floats, an FP8 scale for each 16 of them, and one float for the tensor. */
#include "source/quantized/layer.h"
#include "tensor/encodings/strided.h"

#include <string.h>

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

static bool build_plain(TmLayer *layer, GError **error)
{
    bool modelopt = strcmp(layer->settings->method, "modelopt") == 0;
    if (modelopt == (layer->marker != NULL))
        return tm_fail(error, EINVAL, "it may be ComfyUI's or modelopt's, which order it differently; %s",
                       modelopt
                           ? "it has the marks of both"
                           : "comfy_quant, _quantization_metadata and hf_quant_config.json are all missing");
    return set_codes(layer, modelopt ? TM_ALONG : TM_ALONG_HIGH_FIRST, error) &&
           (modelopt ? set_scales : set_tiled_scales)(layer, error) && unpad(layer, error) &&
           tm_layer_scalar(layer, "weight_scale_2", &layer->scaled.factor, error);
}

const TmScheme tm_nvfp4_packed_scheme = {"NVFP4", TM_NAMES("", "compressed-tensors"), NULL, matches_packed,
                                         build_packed};
const TmScheme tm_nvfp4_scheme = {"NVFP4", TM_NAMES("", "modelopt"), TM_NAMES("nvfp4"), matches_plain,
                                  build_plain};
