#include "source/quantized/grid.h"

#include <string.h>

bool tm_is_fp8(const TmDtype *type)
{
    return type->kind == TM_KIND_FLOAT && type->bits == 8 && type->id != TM_F8_E8M0;
}

/* Whether the scales have the first axes of the codes and nothing more, so that each serves one run. */
static bool serves_runs(const TmLayer *layer, TmGrid grid, const TmTensor *scale)
{
    if (tm_tensor_elements(scale) == 1 && scale->rank < 2)
        return true;
    uint32_t shared = 0;
    while (shared < MIN(scale->rank, layer->rank - 1) && scale->shape[shared] == layer->shape[shared])
        shared++;
    for (uint32_t axis = shared; axis < scale->rank; axis++)
        if (scale->shape[axis] != 1)
            return false;
    bool blocks = grid.block.rows || layer->method->blocks->len;
    return (scale->rank == layer->rank || (grid.squeezed && scale->rank == shared)) &&
           (shared == layer->rank - 1 || !blocks);
}

/* Sets the size of the blocks, and the shape that their scales must have. */
static bool find_blocks(TmLayer *layer, TmGrid grid, const TmTensor *scale, TmTensor *wanted, uint64_t *shape,
                        GError **error)
{
    if (layer->rank < 2 || layer->rank > TM_LAYER_MAX_RANK)
        return tm_fail(error, EINVAL, "it is no matrix, and has several scales");
    TmScaled *scaled = &layer->scaled;
    uint32_t axis = layer->rank - 2;
    uint32_t step = grid.spread && scale->rank == layer->rank + 2 ? 2 : 1;
    scaled->rows = layer->shape[axis];
    scaled->columns = layer->shape[axis + 1];
    scaled->block_rows = grid.block.rows;
    scaled->block_columns = grid.block.columns;
    TmBlock count = {0};
    if (scale->rank == axis + 2 * step)
        count = (TmBlock){scale->shape[axis], scale->shape[axis + step]};
    if (!grid.block.rows && !tm_layer_find_block(layer, count, error))
        return false;
    memcpy(shape, layer->shape, sizeof layer->shape);
    shape[axis + 1] = shape[axis + 3] = 1;
    shape[axis] = tm_divide_up(scaled->rows, scaled->block_rows);
    shape[axis + step] = scaled->scales.columns = tm_divide_up(scaled->columns, scaled->block_columns);
    *wanted = (TmTensor){.shape = shape, .rank = axis + 2 * step};
    return true;
}

/* Floats have no use for a zero, though some writers store one. */
static bool take_zeros(TmLayer *layer, const char *name, const TmTensor *scale, GError **error)
{
    TmPlane *zeros = &layer->scaled.zeros;
    if (layer->codes->dtype->id != TM_I8)
        return tm_layer_check_range(tm_layer_take(layer, name), 0, error);
    if (!tm_layer_plane(layer, name, TM_TYPE(I8), scale->rank, scale->shape, false, zeros, error))
        return false;
    zeros->columns = layer->scaled.scales.columns;
    zeros->bits = 8;
    zeros->packing = TM_DOWN;
    return true;
}

bool tm_grid_build(TmLayer *layer, TmGrid grid, GError **error)
{
    const TmTensor *codes = layer->codes;
    const TmTensor *scale = tm_layer_find(layer, grid.scale);
    if (!scale || codes->rank == 0)
        return tm_fail(error, EINVAL, "%s", scale ? "it has no axes" : "its scales are missing");
    TmScaled *scaled = &layer->scaled;
    layer->rank = codes->rank;
    memcpy(layer->shape, codes->shape, codes->rank * sizeof(uint64_t));
    tm_layer_set_codes(layer, false, 8, TM_ALONG);
    scaled->levels = codes->dtype;
    scaled->scales.columns = 1;
    uint64_t shape[TM_LAYER_MAX_RANK + 2] = {0};
    TmTensor wanted = *scale;
    if (serves_runs(layer, grid, scale)) {
        scaled->rows = tm_tensor_elements(scale);
        scaled->block_columns = scaled->columns = tm_tensor_elements(codes) / scaled->rows;
    } else if (!find_blocks(layer, grid, scale, &wanted, shape, error)) {
        return false;
    }
    scaled->codes.columns = scaled->columns;
    bool powers = grid.powers || scale->dtype->id == TM_F8_E8M0;
    const TmDtype *label = grid.powers && scale->dtype->id != TM_F8_E8M0 ? TM_TYPE(U8) : TM_TYPE(F8_E8M0);
    if (!tm_layer_need(layer, grid.scale, powers ? label : NULL, wanted.rank, wanted.shape, error))
        return false;
    uint64_t columns = scaled->scales.columns;
    scaled->scales = tm_plane_of(scale, powers ? TM_TYPE(F8_E8M0) : scale->dtype, false);
    scaled->scales.columns = columns;
    return !grid.zero || !tm_layer_find(layer, grid.zero) || take_zeros(layer, grid.zero, scale, error);
}
