/* GPTQ. Everything is stored as [inputs, outputs]. Version 1 stores each zero less one. */
#include "source/quantized/layer.h"
#include "tensor/payload.h"

#include <string.h>

/* A whole number of fields of any width. */
enum { BATCH = 3 * 4096 };

static bool matches(const TmLayer *layer)
{
    return tm_layer_is(layer, "qweight", TM_TYPE(I32));
}

/* Configs from before version 2 name none. */
static bool find_version(const TmSettings *settings, bool *first, GError **error)
{
    const cJSON *configs[] = {settings->config, settings->gptq};
    const char *found = "";
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(configs); i++) {
        const char *format = tm_setting_text(configs[i / 2], i % 2 ? "format" : "checkpoint_format");
        if (*format && *found && strcmp(format, found) != 0)
            return tm_fail(error, EINVAL, "its configs give both the formats '%.50s' and '%.50s'", found,
                           format);
        if (tm_setting_is_set(configs[i / 2], "is_marlin_format") ||
            tm_setting_is_set(configs[i / 2], "rotation"))
            return tm_fail(error, EINVAL, "its config has is_marlin_format or a rotation");
        found = *format ? format : found;
    }
    *first = strcmp(found, "gptq_v2") != 0;
    return g_strv_contains(TM_NAMES("", "gptq", "gptq_v2"), found) ||
           tm_fail(error, EINVAL, "its format '%.50s' is neither gptq nor gptq_v2", found);
}

/* A zero of 0 became all ones in version 1, which spoilt its neighbours. Loaders disagree on what it means.
 */
static bool check_zeros(const TmTensor *zeros, unsigned bits, GError **error)
{
    unsigned ones = (1U << bits) - 1;
    uint8_t bytes[BATCH + 1] = {0};
    for (uint64_t done = 0; done < zeros->size; done += BATCH) {
        size_t size = MIN(zeros->size - done, BATCH);
        if (!tm_payload_read(zeros, zeros->dtype, bytes, size, done, error))
            return false;
        for (size_t at = 0; at < size * 8; at += bits)
            if (((unsigned)(bytes[at / 8] | bytes[at / 8 + 1] << 8) >> at % 8 & ones) == ones)
                return tm_fail(error, EINVAL,
                               "'%.200s' has a zero of all ones, which is ambiguous in version 1",
                               zeros->name);
    }
    return true;
}

static bool build(TmLayer *layer, GError **error)
{
    const cJSON *config = layer->settings->config;
    uint64_t bits = tm_setting_count(config, "bits");
    bool first = false;
    if (!find_version(layer->settings, &first, error) || !tm_layer_check_rank(layer, 2, error))
        return false;
    if (!(bits == 8 || (bits >= 2 && bits <= 4)) || !cJSON_IsNumber(tm_setting(config, "group_size")))
        return tm_fail(error, EINVAL, "its config does not give 2, 3, 4 or 8 bits and a group_size");
    const uint64_t *stored = layer->codes->shape;
    if (stored[0] * 32 % bits || stored[1] * bits % 32)
        return tm_fail(error, EINVAL, "its shape does not fit fields of %u bits", (unsigned)bits);
    if (tm_setting_is_set(config, "desc_act") && !tm_layer_find(layer, "g_idx"))
        return tm_fail(error, EINVAL, "its config has desc_act, and its g_idx is missing");
    uint64_t group = tm_setting_count(config, "group_size");
    uint64_t columns = stored[0] * 32 / bits;
    TmScaled *scaled = &layer->scaled;
    tm_layer_set_matrix(layer, stored[1], columns, group ? group : columns);
    tm_layer_set_codes(layer, true, (unsigned)bits, TM_ALONG);
    uint64_t groups = tm_divide_up(columns, scaled->block_columns);
    if (!tm_layer_plane(layer, "qzeros", TM_TYPE(I32), TM_SHAPE(groups, stored[1] * bits / 32), true,
                        &scaled->zeros, error))
        return false;
    scaled->zeros.bits = (uint8_t)bits;
    scaled->zeros.packing = TM_DOWN;
    scaled->zero = first;
    return tm_layer_plane(layer, "scales", NULL, TM_SHAPE(groups, stored[1]), true, &scaled->scales, error) &&
           tm_layer_groups(layer, "g_idx", error) &&
           (!first || check_zeros(tm_layer_find(layer, "qzeros"), (unsigned)bits, error));
}

const TmScheme tm_gptq_scheme = {"GPTQ", TM_NAMES("gptq"), NULL, matches, build};
