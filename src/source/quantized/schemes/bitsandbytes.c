/* bitsandbytes: NF4 and FP4, whose scales may be quantized in turn, and int8. */
#include "source/quantized/known.h"
#include "source/quantized/layer.h"

static const char *state_name(const TmLayer *layer)
{
    for (const char *const *name =
             TM_NAMES("*.quant_state.bitsandbytes__nf4", "*.quant_state.bitsandbytes__fp4");
         *name; name++)
        if (tm_layer_find(layer, *name))
            return *name;
    return NULL;
}

/* Its bytes may be labelled as any type. */
static bool matches_nibbles(const TmLayer *layer)
{
    return layer->codes->rank == 2 && layer->codes->dtype->group == 1 && layer->codes->dtype->bits &&
           (tm_layer_find(layer, "*.absmax") || state_name(layer));
}

/* Each is one long row, whose blocks have a scale. */
static bool set_row(TmScaled *scaled, const TmTensor *codes, uint64_t count, uint64_t block, GError **error)
{
    scaled->rows = 1;
    scaled->columns = count;
    scaled->block_columns = block;
    scaled->codes = tm_plane_of(codes, TM_TYPE(U8), false);
    return block || tm_fail(error, EINVAL, "its quant_state lacks a block size");
}

static bool nest_scales(TmLayer *layer, const cJSON *state, uint64_t blocks, GError **error)
{
    g_auto(TmScaled) nested = TM_SCALED_INIT;
    const cJSON *offset = tm_setting(state, "nested_offset");
    const TmTensor *codes = tm_layer_need(layer, "*.absmax", TM_TYPE(U8), TM_SHAPE(blocks), error);
    if (!codes || !set_row(&nested, codes, blocks, tm_setting_count(state, "nested_blocksize"), error) ||
        !tm_layer_plane(layer, "*.nested_quant_map", NULL, TM_SHAPE(256), false, &nested.map, error) ||
        !tm_layer_plane(layer, "*.nested_absmax", NULL, TM_SHAPE(tm_divide_up(blocks, nested.block_columns)),
                        false, &nested.scales, error))
        return false;
    if (!cJSON_IsNumber(offset))
        return tm_fail(error, EINVAL, "its quant_state lacks nested_offset");
    nested.codes.bits = 8;
    nested.base = (float)offset->valuedouble;
    TmPlane *scales = &layer->scaled.scales;
    *scales = (TmPlane){*codes, .columns = blocks};
    scales->tensor.dtype = TM_TYPE(F32);
    scales->tensor.size *= sizeof(float);
    scales->tensor.encoding = tm_encoding_scaled(&nested);
    return true;
}

static bool read_shape(TmLayer *layer, const cJSON *state, uint64_t *count, GError **error)
{
    const cJSON *dimension = NULL;
    cJSON_ArrayForEach (dimension, tm_setting(state, "shape")) {
        if (layer->rank == TM_LAYER_MAX_RANK)
            return tm_fail(error, EINVAL, "its rank is over the limit of %d", TM_LAYER_MAX_RANK);
        layer->shape[layer->rank++] = tm_count_of(dimension);
    }
    return tm_shape_bytes(layer->shape, layer->rank, 8, count, error) &&
           ((layer->rank && tm_divide_up(*count, 2) == layer->codes->size) ||
            tm_fail(error, EINVAL, "the shape in its quant_state does not fit its bytes"));
}

static bool build_nibbles(TmLayer *layer, GError **error)
{
    if (!state_name(layer))
        return tm_fail(error, EINVAL, "its quant_state.bitsandbytes__nf4 or __fp4 is missing");
    g_autoptr(cJSON) state = tm_layer_json(tm_layer_take(layer, state_name(layer)), error);
    TmScaled *scaled = &layer->scaled;
    uint64_t count = 0;
    if (!state || !tm_known_check(TM_QUANT_STATE, state, error) || !read_shape(layer, state, &count, error) ||
        !set_row(scaled, layer->codes, count, tm_setting_count(state, "blocksize"), error) ||
        !tm_layer_plane(layer, "*.quant_map", NULL, TM_SHAPE(16), false, &scaled->map, error))
        return false;
    scaled->codes.bits = 4;
    scaled->codes.packing = TM_ALONG_HIGH_FIRST;
    uint64_t blocks = tm_divide_up(count, scaled->block_columns);
    return tm_setting(state, "nested_blocksize")
               ? nest_scales(layer, state, blocks, error)
               : tm_layer_plane(layer, "*.absmax", NULL, TM_SHAPE(blocks), false, &scaled->scales, error);
}

static bool matches_int8(const TmLayer *layer)
{
    return tm_layer_is(layer, "weight", TM_TYPE(I8)) &&
           (tm_layer_find(layer, "SCB") || tm_layer_find(layer, "weight_format"));
}

static bool build_int8(TmLayer *layer, GError **error)
{
    /* Any but 0 is an order of tiles for some GPU. */
    const TmTensor *format = tm_layer_take(layer, "weight_format");
    if (!tm_layer_check_rank(layer, 2, error) || (format && !tm_layer_check_range(format, 0, error)))
        return false;
    const uint64_t *stored = layer->codes->shape;
    TmScaled *scaled = &layer->scaled;
    tm_layer_set_matrix(layer, stored[0], stored[1], stored[1]);
    tm_layer_set_codes(layer, false, 8, TM_ALONG);
    scaled->levels = TM_TYPE(I8);
    scaled->after = 1.0F / INT8_MAX;
    if (!tm_layer_plane(layer, "SCB", NULL, TM_SHAPE(stored[0]), false, &scaled->scales, error))
        return false;
    scaled->scales.columns = 1;
    return true;
}

const TmScheme tm_nf4_scheme = {"bitsandbytes", TM_NAMES("", "bitsandbytes"), matches_nibbles, build_nibbles,
                                .axes = TM_CONV1D_AS_LINEAR};
const TmScheme tm_int8_scheme = {"bitsandbytes", TM_NAMES("", "bitsandbytes"), matches_int8, build_int8,
                                 .axes = TM_CONV1D_AS_LINEAR};
