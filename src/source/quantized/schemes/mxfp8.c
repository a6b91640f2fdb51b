/* MXFP8: FP8, and a power of two for each 32 of them. */
#include "source/quantized/grid.h"

static bool matches(const TmLayer *layer)
{
    const TmTensor *scale = tm_is_fp8(layer->codes->dtype) ? tm_layer_find(layer, "*_scale") : NULL;
    return scale && scale->dtype->id == TM_U8;
}

static bool build(TmLayer *layer, GError **error)
{
    return tm_grid_build(layer, (TmGrid){"*_scale", .powers = true, .block = {1, 32}}, error);
}

const TmScheme tm_mxfp8_scheme = {"MXFP8", TM_NAMES("compressed-tensors", "modelopt"), matches, build,
                                  .axes = TM_CONV1D_AS_LINEAR};
