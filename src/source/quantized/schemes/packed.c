/* compressed-tensors' pack-quantized integers. */
#include "source/quantized/layer.h"
#include "tensor/payload.h"

#include <string.h>

typedef struct {
    uint64_t bits;
    uint64_t group;
    bool symmetric;
} Form;

static bool matches(const TmLayer *layer)
{
    return tm_layer_is(layer, "weight_packed", TM_TYPE(I32));
}

/* Its versions pack widths that do not divide 32 in different ways, and do not say which. */
static bool read_form(const cJSON *weights, uint64_t columns, Form *form)
{
    const char *strategy = tm_setting_text(weights, "strategy");
    *form = (Form){tm_setting_count(weights, "num_bits"), tm_setting_count(weights, "group_size"),
                   !cJSON_IsFalse(tm_setting(weights, "symmetric"))};
    if (strcmp(strategy, "channel") == 0)
        form->group = columns;
    else if (*strategy && strcmp(strategy, "group") != 0)
        return false;
    return (form->bits == 4 || form->bits == 8) && form->group &&
           g_strv_contains(TM_NAMES("", "int"), tm_setting_text(weights, "type"));
}

/* Groups of settings choose their layers by Python's classes and patterns. The shapes leave one, or we
 * refuse. */
static bool find_form(const TmLayer *layer, uint64_t columns, Form *form, GError **error)
{
    const TmTensor *scale = tm_layer_find(layer, "weight_scale");
    bool symmetric = !tm_layer_find(layer, "weight_zero_point");
    int best = 0;
    bool rivals = false;
    for (const cJSON *group = NULL; (group = tm_method_next_group(layer->method, "pack-quantized", group));) {
        Form other;
        if (!tm_layer_find(layer, "weight_g_idx") && tm_is_ordered(tm_setting(group, "weights")))
            return tm_fail(error, EINVAL,
                           "config.json orders its columns by activation, and its weight_g_idx is missing");
        if (!read_form(tm_setting(group, "weights"), columns, &other))
            return tm_fail(error, EINVAL,
                           "config.json asks for other than integers of 4 or 8 bits, by group or by channel");
        int fit = 1 + (tm_divide_up(columns * other.bits, 32) == layer->codes->shape[1]) +
                  (other.symmetric == symmetric) +
                  (scale && scale->rank == 2 && tm_divide_up(columns, other.group) == scale->shape[1]);
        rivals = fit == best ? rivals || other.bits != form->bits || other.group != form->group
                             : rivals && fit < best;
        *form = fit > best ? other : *form;
        best = MAX(best, fit);
    }
    if (best == 0)
        return tm_fail(error, EINVAL, "config.json has no group of the format pack-quantized");
    return !rivals || tm_fail(error, EINVAL, "it fits several groups of config.json equally");
}

static bool build(TmLayer *layer, GError **error)
{
    const TmTensor *stated = tm_layer_find(layer, "weight_shape");
    bool narrow = stated && stated->dtype->id == TM_I32;
    uint64_t columns = 0;
    uint64_t rows = 0;
    size_t width = narrow ? sizeof(int32_t) : sizeof(int64_t);
    if (!tm_layer_check_rank(layer, 2, error) ||
        !(stated = tm_layer_need(layer, "weight_shape", narrow ? TM_TYPE(I32) : TM_TYPE(I64), TM_SHAPE(2),
                                 error)) ||
        !tm_payload_read(stated, stated->dtype, &rows, width, 0, error) ||
        !tm_payload_read(stated, stated->dtype, &columns, width, width, error))
        return false;
    if (columns == 0 || columns >= TM_MAX_BYTES)
        return tm_fail(error, EINVAL, "its weight_shape does not fit it");
    Form form = {.group = 1};
    if (!find_form(layer, columns, &form, error) ||
        !tm_layer_need(layer, "*", TM_TYPE(I32), TM_SHAPE(rows, tm_divide_up(columns * form.bits, 32)),
                       error))
        return false;
    TmScaled *scaled = &layer->scaled;
    tm_layer_set_matrix(layer, rows, columns, form.group);
    tm_layer_set_codes(layer, false, (unsigned)form.bits, TM_ALONG);
    uint64_t groups = tm_divide_up(columns, form.group);
    if (form.symmetric)
        scaled->zero = (float)(1U << form.bits) / 2;
    else if (!tm_layer_plane(layer, "weight_zero_point", TM_TYPE(I32),
                             TM_SHAPE(tm_divide_up(rows * form.bits, 32), groups), false, &scaled->zeros,
                             error))
        return false;
    scaled->zeros.bits = scaled->codes.bits;
    scaled->zeros.packing = TM_DOWN;
    return tm_layer_plane(layer, "weight_scale", NULL, TM_SHAPE(rows, groups), false, &scaled->scales,
                          error) &&
           tm_layer_groups(layer, "weight_g_idx", error);
}

const TmScheme tm_packed_scheme = {"pack-quantized", TM_NAMES("compressed-tensors"), matches, .build = build};
