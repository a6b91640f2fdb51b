/* modelopt's FP8 and int8. */
#include "source/quantized/grid.h"

static bool matches(const TmLayer *layer)
{
    const TmDtype *type = layer->codes->dtype;
    return (tm_is_fp8(type) || type->id == TM_I8) && tm_layer_entry(layer, "modelopt") &&
           (tm_layer_find(layer, "*_scale") || tm_layer_find(layer, "*_scale_inv"));
}

static bool build(TmLayer *layer, GError **error)
{
    const char *scale = tm_layer_find(layer, "*_scale") ? "*_scale" : "*_scale_inv";
    return tm_grid_build(layer, (TmGrid){scale, .squeezed = true, .spread = true}, error);
}

const TmScheme tm_modelopt_scheme = {"modelopt's FP8 or int8", TM_NAMES("modelopt"), matches, build,
                                     TM_CONV1D_AS_LINEAR,      TM_NAMES("fp8")};
