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

/* Configs from before version 2 name none. AutoRound's own packing is version 2. */
static bool find_version(const TmMethod *method, bool *first, GError **error)
{
    const char *packing = tm_setting_text(method->entry, "packing_format");
    *first = *packing ? g_str_has_suffix(packing, "auto_gptq")
                      : g_ascii_strcasecmp(tm_setting_text(method->entry, "format"), "gptq_v2") != 0;
    return *packing || strcmp(method->name, "gptq") == 0 ||
           tm_fail(error, EINVAL, "its config gives no packing_format");
}

/* Loaders disagree on two kinds of zeros. In version 1 a zero of 0 became all ones, which spoilt its
 * neighbours. And some files name one version, but store the middle of the range as the other does. */
static bool check_zeros(const TmLayer *layer, unsigned bits, bool first, GError **error)
{
    const TmTensor *zeros = tm_layer_find(layer, "qzeros");
    unsigned ones = (1U << bits) - 1;
    bool as_other = !cJSON_IsFalse(tm_setting(layer->method->entry, "sym"));
    uint8_t bytes[BATCH + 1] = {0};
    for (uint64_t done = 0; done < zeros->size && (first || as_other); done += BATCH) {
        size_t size = MIN(zeros->size - done, BATCH);
        if (!tm_payload_read(zeros, zeros->dtype, bytes, size, done, error))
            return false;
        for (size_t at = 0; at < size * 8; at += bits) {
            unsigned zero = (unsigned)(bytes[at / 8] | bytes[at / 8 + 1] << 8) >> at % 8 & ones;
            as_other &= zero == ones / 2 + first;
            if (first && zero == ones)
                return tm_fail(error, EINVAL,
                               "'%.200s' has a zero of all ones, which is ambiguous in version 1",
                               zeros->name);
        }
    }
    return !as_other ||
           tm_fail(error, EINVAL,
                   "its config says symmetric and version %d, but '%.200s' has the zeros of version "
                   "%d; if that is what wrote it, set its format to %s",
                   2 - first, zeros->name, 1 + first, first ? "gptq_v2" : "gptq");
}

/* A config may give some layers other bits. The zeros have a field for each output, so they tell. */
static uint64_t find_bits(const TmLayer *layer)
{
    const TmTensor *zeros = tm_layer_find(layer, "qzeros");
    uint64_t bits = zeros && zeros->rank == 2 && zeros->shape[1] <= layer->codes->shape[1]
                        ? zeros->shape[1] * 32 / layer->codes->shape[1]
                        : 0;
    return layer->method->widths >> bits & 1 ? bits : tm_setting_count(layer->method->entry, "bits");
}

static bool build(TmLayer *layer, GError **error)
{
    bool first = false;
    if (!find_version(layer->method, &first, error) || !tm_layer_check_rank(layer, 2, error))
        return false;
    uint64_t bits = find_bits(layer);
    if (!(bits == 8 || (bits >= 2 && bits <= 4)))
        return tm_fail(error, EINVAL, "its config does not give 2, 3, 4 or 8 bits");
    const uint64_t *stored = layer->codes->shape;
    if (stored[0] * 32 % bits || stored[1] * bits % 32)
        return tm_fail(error, EINVAL, "its shape does not fit fields of %u bits", (unsigned)bits);
    if (tm_is_set(tm_setting(layer->method->entry, "desc_act")) && !tm_layer_find(layer, "g_idx"))
        return tm_fail(error, EINVAL, "its config has desc_act, and its g_idx is missing");
    TmScaled *scaled = &layer->scaled;
    tm_layer_set_matrix(layer, stored[1], stored[0] * 32 / bits, 1);
    tm_layer_set_codes(layer, true, (unsigned)bits, TM_ALONG);
    uint64_t groups = 0;
    if (!tm_layer_find_groups(layer, &groups, error) ||
        !tm_layer_plane(layer, "qzeros", TM_TYPE(I32), TM_SHAPE(groups, stored[1] * bits / 32), true,
                        &scaled->zeros, error))
        return false;
    scaled->zeros.bits = (uint8_t)bits;
    scaled->zeros.packing = TM_DOWN;
    scaled->zero = first;
    return tm_layer_plane(layer, "scales", NULL, TM_SHAPE(groups, stored[1]), true, &scaled->scales, error) &&
           tm_layer_groups(layer, "g_idx", error) && check_zeros(layer, (unsigned)bits, first, error);
}

const TmScheme tm_gptq_scheme = {"GPTQ", TM_NAMES("gptq", "auto-round"), matches, build,
                                 .axes = TM_ALL_AS_LINEAR};
