/* AWQ, in its layout for GEMM. Everything is stored as [inputs, outputs]. */
#include "source/quantized/layer.h"

#include <string.h>

enum { BITS = 4, PER_WORD = 8 };

static bool matches(const TmLayer *layer)
{
    return tm_layer_is(layer, "qweight", TM_TYPE(I32)) && strcmp(layer->settings->method, "awq") == 0;
}

static bool build(TmLayer *layer, GError **error)
{
    const cJSON *config = layer->settings->config;
    const char *version = tm_setting_text(config, tm_setting(config, "version") ? "version" : "format");
    if (g_ascii_strcasecmp(version, "gemm") != 0)
        return tm_fail(error, EINVAL, "config.json gives the version '%.50s', and only gemm is known",
                       version);
    if (tm_setting_count(config, "bits") != BITS || cJSON_IsFalse(tm_setting(config, "zero_point")) ||
        !cJSON_IsNumber(tm_setting(config, "group_size")))
        return tm_fail(error, EINVAL, "config.json does not give 4 bits with zero points and a group_size");
    if (!tm_layer_check_rank(layer, 2, error))
        return false;
    const uint64_t *stored = layer->codes->shape;
    uint64_t group = tm_setting_count(config, "group_size");
    TmScaled *scaled = &layer->scaled;
    tm_layer_set_matrix(layer, stored[1] * PER_WORD, stored[0], group ? group : stored[0]);
    tm_layer_set_codes(layer, true, BITS, TM_DOWN_AWQ);
    uint64_t groups = tm_divide_up(scaled->columns, scaled->block_columns);
    if (!tm_layer_plane(layer, "qzeros", TM_TYPE(I32), TM_SHAPE(groups, stored[1]), true, &scaled->zeros,
                        error))
        return false;
    scaled->zeros.bits = BITS;
    scaled->zeros.packing = TM_DOWN_AWQ;
    return tm_layer_plane(layer, "scales", NULL, TM_SHAPE(groups, scaled->rows), true, &scaled->scales,
                          error);
}

const TmScheme tm_awq_scheme = {"AWQ", TM_NAMES("awq"), NULL, matches, build};
