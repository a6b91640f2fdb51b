/* FP8 with a scale for the tensor, for each matrix of a stack, for each row or for each block. */
#include "source/quantized/layer.h"

#include <string.h>

/* Despite its name, a scale_inv multiplies too. */
static const char *scale_name(const TmLayer *layer)
{
    for (const char *const *name = TM_NAMES("*_scale_inv", "*_scale"); *name; name++)
        if (tm_layer_find(layer, *name))
            return *name;
    return strcmp(layer->last, "weight") == 0 && tm_layer_find(layer, "scale_weight") ? "scale_weight" : NULL;
}

static bool matches(const TmLayer *layer)
{
    const TmDtype *type = layer->codes->dtype;
    return type->kind == TM_KIND_FLOAT && type->bits == 8 && type->id != TM_F8_E8M0 && scale_name(layer);
}

/* Only a config can tell: with partial blocks at the edges, many sizes give one grid. */
static bool find_block(const TmSettings *settings, uint64_t *block, GError **error)
{
    const cJSON *size = tm_setting(settings->config, "weight_block_size");
    const cJSON *group = NULL;
    cJSON_ArrayForEach (group, tm_setting(settings->config, "config_groups")) {
        const cJSON *other = tm_setting(tm_setting(group, "weights"), "block_structure");
        if (size && other && !cJSON_Compare(size, other, true))
            return tm_fail(error, EINVAL, "config.json gives several sizes of blocks");
        size = other ? other : size;
    }
    block[0] = tm_count_of(cJSON_GetArrayItem(size, 0));
    block[1] = tm_count_of(cJSON_GetArrayItem(size, 1));
    return (block[0] && block[1]) || tm_fail(error, EINVAL,
                                             "its scales are not one for the tensor or for each row, and no "
                                             "config.json gives weight_block_size or block_structure");
}

/* Sets the size of the blocks, and the shape that their scales must have. */
static bool find_grid(TmLayer *layer, const TmTensor *scale, uint64_t *grid, GError **error)
{
    TmScaled *scaled = &layer->scaled;
    uint32_t row_axis = layer->rank - 2;
    uint64_t block[] = {scaled->rows, scaled->columns};
    bool whole_rows = scale->rank == layer->rank && scale->shape[row_axis + 1] == 1;
    whole_rows &= !tm_setting(layer->settings->config, "weight_block_size");
    if (whole_rows && scale->shape[row_axis] == scaled->rows)
        block[0] = 1;
    else if (!(whole_rows && scale->shape[row_axis] == 1) && !find_block(layer->settings, block, error))
        return false;
    scaled->block_rows = block[0];
    scaled->block_columns = block[1];
    memcpy(grid, layer->shape, sizeof layer->shape);
    grid[row_axis] = tm_divide_up(scaled->rows, block[0]);
    grid[row_axis + 1] = tm_divide_up(scaled->columns, block[1]);
    return true;
}

static bool build(TmLayer *layer, GError **error)
{
    const TmTensor *codes = layer->codes;
    const char *name = scale_name(layer);
    const TmTensor *scale = tm_layer_find(layer, name);
    TmScaled *scaled = &layer->scaled;
    layer->rank = codes->rank;
    memcpy(layer->shape, codes->shape, codes->rank * sizeof(uint64_t));
    tm_layer_set_codes(layer, false, 8, TM_ALONG);
    scaled->levels = codes->dtype;
    uint64_t grid[TM_LAYER_MAX_RANK] = {0};
    bool single = tm_tensor_elements(scale) == 1 || codes->rank < 2;
    /* Then it is a grid of one block, which must cover the tensor. */
    if (single && codes->rank == 2 && scale->rank == 2 &&
        tm_setting(layer->settings->config, "weight_block_size"))
        single = false;
    scaled->rows = single ? 1 : codes->shape[codes->rank - 2];
    scaled->columns = single ? tm_tensor_elements(codes) : codes->shape[codes->rank - 1];
    scaled->block_columns = scaled->codes.columns = scaled->columns;
    const TmTensor *zero = tm_layer_take(layer, "*_zero_point");
    return (single || find_grid(layer, scale, grid, error)) &&
           (!zero || tm_layer_check_range(zero, 0, error)) &&
           tm_layer_plane(layer, name, scale->dtype->id == TM_F8_E8M0 ? scale->dtype : NULL,
                          single ? 0 : codes->rank, grid, false, &scaled->scales, error);
}

const TmScheme tm_fp8_scheme = {"FP8", TM_NAMES("", "fp8", "fbgemm_fp8", "compressed-tensors", "modelopt"),
                                TM_NAMES("float8_e4m3fn", "float8_e5m2"), matches, build};
