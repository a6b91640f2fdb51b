#include "source/quantized/signs.h"

#include "format/setting.h"
#include "tensor/encoding.h"

#include <string.h>

const char *tm_last_name(const char *name)
{
    const char *last = name + strlen(name);
    while (last > name && last[-1] != '.' && last[-1] != '/')
        last--;
    return last;
}

/* Models keep masks and tables of positions. GPT-2 calls its mask a bias. */
static bool is_table(const char *last)
{
    return strcmp(last, "bias") == 0 || strstr(last, "mask") || strstr(last, "position") ||
           g_str_has_suffix(last, "_ids") || g_str_has_suffix(last, "_idxs") || strcmp(last, "tid2eid") == 0;
}

bool tm_may_be_codes(const TmTensor *tensor)
{
    const TmDtype *type = tensor->dtype;
    if (type->bits > 32 || type->kind == TM_KIND_BOOL || tm_dtype_castable(type))
        return false;
    const char *last = tm_last_name(tensor->name);
    if (type->kind == TM_KIND_FLOAT || type->kind == TM_KIND_OPAQUE)
        return tensor->rank >= 2 || type->kind == TM_KIND_OPAQUE;
    return tensor->rank >= 2 ? !is_table(last) : tensor->rank == 1 && g_str_has_suffix(last, "weight");
}

bool tm_is_nvfp4_blocks(const TmTensor *tensor)
{
    const TmDtype *blocks = tensor->encoding ? tensor->encoding->block_type : NULL;
    return blocks && strcmp(blocks->name, "NVFP4") == 0;
}

bool tm_is_quantized_part(const TmTensor *tensor)
{
    static const char *const names[] = {
        "qweight",         "qzeros",        "g_idx", "SCB",         "absmax",
        "quant_map",       "nested_absmax", "W_q",   "comfy_quant", "scale_weight",
        "pre_quant_scale", "qscale_weight", "_amax", NULL};
    static const char *const of_weights[] = {"packed",       "scale",      "scale_inv", "scale_2",
                                             "global_scale", "zero_point", "g_idx",     NULL};
    const char *last = tm_last_name(tensor->name);
    if (tm_may_be_codes(tensor) && tensor->dtype->kind != TM_KIND_FLOAT &&
        (strcmp(last, "weight") == 0 || strcmp(last, "_data") == 0 || g_str_has_suffix(last, "blocks")))
        return true;
    if (g_str_has_prefix(last, "weight"))
        return last[strlen("weight")] == '_' && g_strv_contains(of_weights, last + strlen("weight_"));
    return g_strv_contains(names, last) || g_str_has_suffix(last, "_scale_inv");
}

bool tm_is_activation_part(const TmTensor *tensor)
{
    const char *last = tm_last_name(tensor->name);
    if (strcmp(last, "scaled_fp8") == 0 || g_str_has_suffix(last, "activation_scale") ||
        g_str_has_suffix(last, "proj_input_scale"))
        return true;
    /* With one for each channel it would have been folded into the weight, or be a weight itself. */
    bool single = tm_tensor_elements(tensor) <= 1;
    if (g_strv_contains(TM_NAMES("q_scale", "k_scale", "v_scale", "kv_scale", "prob_scale", "q_zero_point",
                                 "k_zero_point", "v_zero_point"),
                        last))
        return single || (tensor->rank == 3 && tensor->shape[2] == 1);
    return (single || strstr(tensor->name, "_exps.")) &&
           g_strv_contains(TM_NAMES("input_scale", "input_scale_ub", "input_global_scale", "input_zero_point",
                                    "output_scale", "output_zero_point", "scale_input", "qscale_act",
                                    "_weight_act_quant_scale", "_weight_act_quant_zero_point"),
                           last);
}
