/* AWQ, in its layout for GEMM. Everything is stored as [inputs, outputs]. */
#include "source/quantized/layer.h"

enum { BITS = 4, PER_WORD = 8 };

static bool matches(const TmLayer *layer)
{
    const char *packing = tm_setting_text(tm_layer_entry(layer, "auto-round"), "packing_format");
    return tm_layer_is(layer, "qweight", TM_TYPE(I32)) &&
           (tm_layer_entry(layer, "awq") || g_str_has_suffix(packing, "awq"));
}

static bool build(TmLayer *layer, GError **error)
{
    const cJSON *entry = layer->method->entry;
    if (!tm_setting(entry, "format") && !tm_setting(entry, "packing_format"))
        return tm_fail(error, EINVAL, "its config gives no version, and only gemm is known");
    if (!(layer->method->widths & 1U << BITS))
        return tm_fail(error, EINVAL, "its config does not give 4 bits");
    if (!tm_layer_check_rank(layer, 2, error))
        return false;
    const uint64_t *stored = layer->codes->shape;
    TmScaled *scaled = &layer->scaled;
    tm_layer_set_matrix(layer, stored[1] * PER_WORD, stored[0], 1);
    tm_layer_set_codes(layer, true, BITS, TM_DOWN_AWQ);
    uint64_t groups = 0;
    if (!tm_layer_find_groups(layer, &groups, error) ||
        !tm_layer_plane(layer, "qzeros", TM_TYPE(I32), TM_SHAPE(groups, stored[1]), true, &scaled->zeros,
                        error))
        return false;
    scaled->zeros.bits = BITS;
    scaled->zeros.packing = TM_DOWN_AWQ;
    return tm_layer_plane(layer, "scales", NULL, TM_SHAPE(groups, scaled->rows), true, &scaled->scales,
                          error);
}

const TmScheme tm_awq_scheme = {"AWQ", TM_NAMES("awq", "auto-round"), matches, build,
                                .axes = TM_ALL_AS_LINEAR};
