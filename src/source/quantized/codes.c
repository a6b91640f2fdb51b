#include "source/quantized/codes.h"

#include "source/quantized/signs.h"

#include <string.h>

/* How the names of codes and of their scale end, after a common start. */
static const struct {
    const char *codes;
    const char *scale;
} pairs[] = {
    {"", "_scale"},        {"", "_scale_inv"},    {"", ".absmax"},        {"weight", "scale_weight"},
    {"weight", "SCB"},     {"weight", "scale"},   {"weight", "scales"},   {"weight", "qscale_weight"},
    {"qweight", "scales"}, {"_packed", "_scale"}, {"_blocks", "_scales"}, {"_data", "_scale"},
    {"_qdata", "_scale"},  {"W_q", "scale"},
};

static char *with_end(const char *name, const char *end, const char *other)
{
    return g_str_has_suffix(name, end)
               ? g_strdup_printf("%.*s%s", (int)(strlen(name) - strlen(end)), name, other)
               : NULL;
}

static const TmTensor *codes_of(const TmCheckpoint *checkpoint, const TmTensor *scale, size_t pair)
{
    g_autofree char *name = with_end(scale->name, pairs[pair].scale, pairs[pair].codes);
    const TmTensor *codes = name ? tm_checkpoint_find(checkpoint, name) : NULL;
    /* bitsandbytes may label its packed bytes as floats. */
    if (!codes || strcmp(pairs[pair].scale, ".absmax") == 0 || tm_is_nvfp4_blocks(codes))
        return codes;
    const TmDtype *type = codes->dtype;
    return type->bits <= 32 && type->kind != TM_KIND_BOOL && !tm_dtype_castable(type) ? codes : NULL;
}

void tm_codes_mark(TmCheckpoint *checkpoint)
{
    for (guint i = 0; i < checkpoint->tensors->len; i++) {
        const TmTensor *scale = tm_checkpoint_tensor(checkpoint, i);
        if (!strstr(scale->name, "scale") && !strstr(scale->name, "absmax") && !strstr(scale->name, "SCB"))
            continue;
        for (size_t pair = 0; pair < G_N_ELEMENTS(pairs); pair++) {
            TmTensor *codes = (TmTensor *)codes_of(checkpoint, scale, pair);
            if (codes)
                codes->codes = checkpoint->has_codes = true;
        }
    }
}

const TmTensor *tm_codes_scaled_as(const TmCheckpoint *source, const char *name, TmUntouched *untouched,
                                   const void *data)
{
    for (size_t pair = 0; source->has_codes && pair < G_N_ELEMENTS(pairs); pair++) {
        g_autofree char *scale_name = with_end(name, pairs[pair].codes, pairs[pair].scale);
        const TmTensor *scale = scale_name ? untouched(scale_name, data) : NULL;
        const TmTensor *codes = scale ? codes_of(source, scale, pair) : NULL;
        if (codes)
            return codes;
    }
    return NULL;
}

bool tm_codes_refuse(const TmTensor *codes, GError **error)
{
    return tm_fail(
        error, EINVAL,
        "it replaces the codes of a quantized weight with values that %s cannot hold, and their scale "
        "would still apply; edit the true values with --dequantize, or write or remove the scale too",
        codes->dtype->name);
}
