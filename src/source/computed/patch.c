#include "source/computed/patch.h"

#include "format/numbers/convert.h"
#include "format/text.h"
#include "source/computed/ends.h"
#include "source/computed/spelling.h"
#include "source/quantized/axes.h"
#include "source/quantized/signs.h"
#include "tensor/computed/adapted.h"
#include "tensor/payload.h"

#include <math.h>
#include <string.h>

static TmParameter *find(TmHost *host, const char *module, const char *parameter, bool flat)
{
    g_autofree char *name = g_strconcat(module, *module ? "." : "", parameter, NULL);
    return tm_spelling_find(host, name, flat);
}

TmParameter *tm_patch_target(const TmPatch *patch, TmHost *host, const char *module)
{
    return find(host, module, patch->parameter, patch->flat);
}

static void become(const TmHost *host, TmParameter *parameter, TmTensor computed)
{
    g_ptr_array_add(host->checkpoint->borrowed, computed.encoding);
    parameter->now = computed;
    parameter->changed = true;
}

static bool refuse_shape(const TmTensor *part, const TmParameter *parameter, GError **error)
{
    g_autofree char *own = tm_shape_text(part->shape, part->rank);
    g_autofree char *other = tm_shape_text(parameter->now.shape, parameter->now.rank);
    return tm_fail(error, EINVAL, "%s does not fit '%.200s', which is %s; the adapter is for another model",
                   own, parameter->original->name, other);
}

static bool replace(const TmHost *host, TmParameter *parameter, const TmTensor *whole, GError **error)
{
    TmTensor old = parameter->now;
    TmTensor fresh = *whole;
    if (old.rank && fresh.rank && fresh.size && tm_ends_count_tokens(host, parameter->original)) {
        old = (TmTensor){.shape = old.shape + 1, .rank = old.rank - 1};
        fresh = (TmTensor){.shape = fresh.shape + 1, .rank = fresh.rank - 1};
    }
    if (!tm_tensors_same_shape(&old, &fresh))
        return refuse_shape(whole, parameter, error);
    const TmDtype *type = parameter->original->dtype;
    if (type != whole->dtype && !(tm_dtype_castable(type) && tm_dtype_castable(whole->dtype)))
        return tm_fail(error, EINVAL, "it is %s, and '%.200s' is %s", whole->dtype->name,
                       parameter->original->name, type->name);
    *parameter = (TmParameter){parameter->original, *whole, true};
    return true;
}

static bool replace_tokens(const TmPatch *patch, const TmHost *host, TmParameter *parameter, GError **error)
{
    const TmTensor *rows = patch->parts[TM_LORA_TOKENS];
    const TmTensor *weight = &parameter->now;
    g_autofree char *name = g_strconcat(patch->local, ".weight", NULL);
    const cJSON *list = tm_lora_tokens(patch->settings, patch->local);
    if (rows->rank != 2 || weight->rank != 2 || rows->shape[1] != weight->shape[1])
        return refuse_shape(rows, parameter, error);
    /* A tied head has a copy of the embedding's. */
    if (!list && parameter == host->embedding &&
        tm_is_set(tm_lora_setting(patch->settings, "trainable_token_indices")) && tm_ends_is_head(host, name))
        return true;
    if (!list || (uint64_t)cJSON_GetArraySize(list) != rows->shape[0])
        return tm_fail(error, EINVAL, "trainable_token_indices does not have an index for each of its rows");
    g_autofree uint64_t *indexes = g_new(uint64_t, rows->shape[0]);
    uint64_t count = 0;
    for (const cJSON *each = list->child; each; each = each->next, count++) {
        indexes[count] = tm_count_of(each);
        if (!cJSON_IsNumber(each) || (double)indexes[count] != each->valuedouble ||
            indexes[count] >= weight->shape[0])
            return tm_fail(error, EINVAL, "trainable_token_indices has %g, which is no row of '%.200s'",
                           each->valuedouble, parameter->original->name);
    }
    become(host, parameter, tm_replace_rows(weight, rows, indexes));
    return true;
}

static bool find_scale(const TmPatch *patch, uint64_t rank, double *scale, GError **error)
{
    const TmTensor *alpha = patch->parts[TM_LORA_ALPHA];
    *scale = 1;
    if (!alpha)
        return !patch->settings || tm_lora_scale(patch->settings, patch->local, rank, scale, error);
    uint64_t stored = 0;
    TmKind kind = alpha->dtype->kind;
    if (patch->settings || tm_tensor_elements(alpha) != 1 || !(kind == TM_KIND_FLOAT || kind == TM_KIND_INT))
        return tm_fail(error, EINVAL, "its alpha is %s",
                       patch->settings ? "both a tensor and in the metadata" : "not one number");
    if (!tm_payload_read(alpha, alpha->dtype, &stored, alpha->size, 0, error))
        return false;
    tm_decode(alpha->dtype, &stored, scale, 1);
    *scale /= (double)rank;
    return true;
}

/* PEFT goes by the class of a layer, and its config has only what was true of the last. */
static bool is_transposed(const TmPatch *patch, const TmHost *host, const TmTensor *weight, bool *transposed,
                          GError **error)
{
    TmAxes axes = tm_axes_of(host->config);
    bool said = tm_is_set(tm_lora_setting(patch->settings, "fan_in_fan_out"));
    *transposed = patch->embedding;
    if (patch->embedding || weight->rank != 2)
        return true;
    g_autoptr(GError) doubt = NULL;
    if (tm_axes_is_conv1d(&axes, tm_last_name(patch->module), transposed, &doubt)) {
        *transposed |=
            said && !axes.conv1d && !axes.linear &&
            (weight->shape[0] == weight->shape[1] || weight->shape[0] != patch->parts[TM_LORA_UP]->shape[0]);
        return true;
    }
    bool square = weight->shape[0] == weight->shape[1];
    *transposed = square || weight->shape[0] != patch->parts[TM_LORA_UP]->shape[0];
    return !square || said || tm_fail(error, EINVAL, "%s", doubt->message);
}

static bool check_factors(const TmLowRank *update, const TmParameter *parameter, GError **error)
{
    const TmTensor *weight = &parameter->now;
    uint64_t rank = update->down.shape[0];
    uint64_t outputs = update->up.shape[0];
    uint64_t inputs = tm_tensor_elements(&update->down) / rank;
    if (update->up.shape[1] != rank || tm_tensor_elements(&update->up) / rank != outputs)
        return tm_fail(error, EINVAL, "its two factors have different ranks");
    if (weight->rank < 2 || weight->size == 0 || (update->transposed && weight->rank > 2) ||
        weight->shape[update->transposed] != outputs)
        return refuse_shape(&update->up, parameter, error);
    return (tm_tensor_elements(weight) / outputs == inputs &&
            (update->transposed || update->down.shape[1] == weight->shape[1])) ||
           refuse_shape(&update->down, parameter, error);
}

static bool add_bias(const TmPatch *patch, TmHost *host, const char *module, float scale, GError **error)
{
    const TmTensor *more = patch->parts[TM_LORA_BIAS];
    TmParameter *bias = find(host, module, "bias", patch->flat);
    if (!bias || !tm_dtype_castable(bias->original->dtype))
        return tm_fail(error, EINVAL, "it has a bias, and the layer has none to add it to");
    if (!tm_tensors_same_shape(&bias->now, more))
        return refuse_shape(more, bias, error);
    become(host, bias, tm_add_scaled(&bias->now, more, scale));
    return true;
}

static bool add_low_rank(const TmPatch *patch, double strength, TmHost *host, const char *module,
                         TmParameter *parameter, GError **error)
{
    const TmTensor *const *parts = patch->parts;
    const TmTensor *lengths = parts[TM_LORA_LENGTHS];
    if (!parts[TM_LORA_DOWN] || !parts[TM_LORA_UP] || parts[TM_LORA_DOWN]->rank < 2 ||
        parts[TM_LORA_UP]->rank < 2)
        return tm_fail(error, EINVAL, "its module lacks one of the two matrices");
    if (patch->settings && tm_is_set(tm_lora_setting(patch->settings, "use_dora")) != (lengths != NULL))
        return tm_fail(error, EINVAL, "use_dora and its lora_magnitude_vector do not go together");
    TmLowRank update = {*parts[TM_LORA_UP], *parts[TM_LORA_DOWN], .shelf = host->checkpoint->shelf};
    double scale = 0;
    if (!is_transposed(patch, host, &parameter->now, &update.transposed, error) ||
        !check_factors(&update, parameter, error) || !find_scale(patch, update.down.shape[0], &scale, error))
        return false;
    if (!(fabs(scale * strength) <= G_MAXFLOAT))
        return tm_fail(error, EINVAL, "its scale is not finite");
    if (lengths && tm_tensor_elements(lengths) != update.up.shape[0])
        return refuse_shape(lengths, parameter, error);
    update.scale = (float)(scale * strength);
    if (update.scale != 0)
        become(host, parameter, tm_add_low_rank(&parameter->now, update));
    if (lengths)
        become(host, parameter, tm_set_lengths(&parameter->now, lengths, update.transposed));
    return !parts[TM_LORA_BIAS] || add_bias(patch, host, module, update.scale, error);
}

bool tm_patch_apply(const TmPatch *patch, double strength, TmHost *host, const char *module, GError **error)
{
    TmParameter *parameter = tm_patch_target(patch, host, module);
    const TmTensor *original = parameter->original;
    if (original->codes)
        return tm_fail(error, EINVAL, "'%.200s' is the codes of a quantized weight; add --dequantize",
                       original->name);
    if (patch->parts[TM_LORA_WHOLE])
        return replace(host, parameter, patch->parts[TM_LORA_WHOLE], error);
    if (!tm_dtype_castable(original->dtype))
        return tm_fail(
            error, EINVAL,
            "'%.200s' is %s, which cannot hold the sum; add --dequantize, or convert the model first",
            original->name, original->dtype->name);
    if (patch->parts[TM_LORA_TOKENS] && !replace_tokens(patch, host, parameter, error))
        return false;
    for (TmLoraRole role = TM_LORA_DOWN; role < TM_LORA_TOKENS; role++)
        if (patch->parts[role])
            return add_low_rank(patch, strength, host, module, parameter, error);
    return true;
}
