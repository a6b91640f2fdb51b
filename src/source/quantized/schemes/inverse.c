/* GPTQModel's FP8, whose scales divide. */
#include "source/quantized/grid.h"

static bool matches(const TmLayer *layer)
{
    const cJSON *entry = tm_layer_entry(layer, "fp8");
    return tm_is_fp8(layer->codes->dtype) && tm_layer_find(layer, "*_scale_inv") &&
           (tm_setting(entry, "weight_scale_semantics") || tm_setting(entry, "weight_scale_method"));
}

static bool build(TmLayer *layer, GError **error)
{
    layer->scaled.divides = true;
    return tm_grid_build(layer, (TmGrid){"*_scale_inv", .squeezed = true}, error);
}

const TmScheme tm_inverse_fp8_scheme = {"GPTQModel's FP8", TM_NAMES("fp8"), matches, build,
                                        .axes = TM_CONV1D_AS_LINEAR};
