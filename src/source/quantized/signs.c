#include "source/quantized/signs.h"

#include <string.h>

const char *tm_last_name(const char *name)
{
    const char *last = name + strlen(name);
    while (last > name && last[-1] != '.' && last[-1] != '/')
        last--;
    return last;
}

bool tm_may_be_codes(const TmTensor *tensor)
{
    const TmDtype *type = tensor->dtype;
    return tensor->rank >= 2 && type->bits <= 32 && type->kind != TM_KIND_BOOL && !tm_dtype_castable(type);
}

bool tm_is_quantized_part(const TmTensor *tensor)
{
    static const char *const names[] = {"qweight",     "qzeros",       "g_idx",           "SCB",
                                        "absmax",      "quant_map",    "nested_absmax",   "W_q",
                                        "comfy_quant", "scale_weight", "pre_quant_scale", NULL};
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
    static const char *const names[] = {"input_scale",
                                        "input_scale_ub",
                                        "input_global_scale",
                                        "input_zero_point",
                                        "output_scale",
                                        "output_zero_point",
                                        "scale_input",
                                        "k_scale",
                                        "v_scale",
                                        "kv_scale",
                                        "k_zero_point",
                                        "v_zero_point",
                                        "scaled_fp8",
                                        NULL};
    const char *last = tm_last_name(tensor->name);
    return g_strv_contains(names, last) || g_str_has_suffix(last, "activation_scale");
}
