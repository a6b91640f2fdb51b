#include "source/quantized/layer.h"

#include "format/config.h"
#include "format/text.h"
#include "source/quantized/signs.h"
#include "tensor/encodings/strided.h"
#include "tensor/payload.h"
#include "tensor/stats.h"

#include <inttypes.h>
#include <string.h>

void tm_layer_clear(TmLayer *layer)
{
    g_free(layer->name);
    tm_scaled_clear(&layer->scaled);
    tm_encoding_free(layer->encoding);
}

TmEncoding *tm_layer_encoding(TmLayer *layer, TmStoredAxes axes, GError **error)
{
    const TmAxes *plain = &layer->settings->axes;
    g_autofree char *key = tm_layer_key(layer);
    bool turned = false;
    if (axes != TM_AS_PLAIN && layer->rank == 2 &&
        !tm_axes_is_conv1d(plain, tm_last_name(key), &turned, error))
        return NULL;
    turned |= axes == TM_ALL_AS_LINEAR &&
              tm_axes_is_embedding(plain, tm_last_name(key), layer->shape[0], layer->shape[1]);
    TmEncoding *encoding =
        layer->encoding ? g_steal_pointer(&layer->encoding) : tm_encoding_scaled(&layer->scaled);
    if (!turned)
        return encoding;
    memcpy(layer->shape, (uint64_t[]){layer->shape[1], layer->shape[0]}, 2 * sizeof(uint64_t));
    return tm_encoding_fortran(&(TmTensor){.dtype = TM_TYPE(F32), .shape = layer->shape, .rank = 2},
                               encoding);
}

const cJSON *tm_layer_entry(const TmLayer *layer, const char *method)
{
    const TmMethod *said = tm_settings_method(layer->settings, method);
    return said ? said->entry : NULL;
}

bool tm_layer_is(const TmLayer *layer, const char *last, const TmDtype *type)
{
    return layer->codes->dtype == type && strcmp(layer->last, last) == 0;
}

char *tm_layer_key(const TmLayer *layer)
{
    const char *start = layer->codes->name +
                        strlen(tm_checkpoint_shard_of(layer->checkpoint, layer->codes)->component->prefix);
    return g_strndup(start, (gsize)MAX(layer->last - start - 1, 0));
}

char *tm_layer_name(const TmLayer *layer, const char *last)
{
    if (*last == '*')
        return g_strconcat(layer->codes->name, last + 1, NULL);
    return g_strdup_printf("%.*s%s", (int)(layer->last - layer->codes->name), layer->codes->name, last);
}

const TmTensor *tm_layer_find(const TmLayer *layer, const char *last)
{
    g_autofree char *name = tm_layer_name(layer, last);
    return tm_checkpoint_find(layer->checkpoint, name);
}

const TmTensor *tm_layer_take(TmLayer *layer, const char *last)
{
    const TmTensor *part = tm_layer_find(layer, last);
    if (part)
        layer->parts[tm_checkpoint_index(layer->checkpoint, part)] = true;
    return part;
}

const TmTensor *tm_layer_need(TmLayer *layer, const char *last, const TmDtype *type, uint32_t rank,
                              const uint64_t *shape, GError **error)
{
    const TmTensor *part = tm_layer_take(layer, last);
    if (part && (type ? part->dtype == type : tm_dtype_castable(part->dtype)) &&
        (rank ? tm_tensors_same_shape(part, &(TmTensor){.shape = shape, .rank = rank})
              : tm_tensor_elements(part) == 1))
        return part;
    g_autofree char *name = tm_layer_name(layer, last);
    g_autofree char *wanted = tm_shape_text(shape, rank);
    g_autofree char *found = part ? tm_shape_text(part->shape, part->rank) : NULL;
    if (part)
        tm_set_error(error, EINVAL, "'%.200s' is %s %.200s, where %s %s would fit", name, part->dtype->name,
                     found, type ? type->name : "a float", wanted);
    else
        tm_set_error(error, EINVAL, "'%.200s' is missing", name);
    return NULL;
}

bool tm_layer_plane(TmLayer *layer, const char *last, const TmDtype *type, uint32_t rank,
                    const uint64_t *shape, bool transposed, TmPlane *plane, GError **error)
{
    const TmTensor *part = tm_layer_need(layer, last, type, rank, shape, error);
    if (part)
        *plane = tm_plane_of(part, part->dtype, transposed);
    return part != NULL;
}

bool tm_layer_scalar(TmLayer *layer, const char *last, float *value, GError **error)
{
    const TmTensor *part = tm_layer_need(layer, last, NULL, 0, NULL, error);
    return part && tm_payload_read(part, TM_TYPE(F32), value, sizeof *value, 0, error);
}

bool tm_layer_check_range(const TmTensor *part, uint64_t most, GError **error)
{
    TmStats stats = {.nan = 1};
    if (part->dtype->kind != TM_KIND_OPAQUE && !tm_tensor_stats(part, false, &stats, NULL, error))
        return false;
    return (!stats.nan && !stats.inf && stats.min >= 0 && stats.max <= (double)most) ||
           tm_fail(error, EINVAL, "'%.200s' has a value out of the range from 0 to %" PRIu64, part->name,
                   most);
}

bool tm_layer_find_block(TmLayer *layer, TmBlock count, GError **error)
{
    const GArray *blocks = layer->method->blocks;
    TmScaled *scaled = &layer->scaled;
    bool found = false;
    for (guint i = 0; i < blocks->len; i++) {
        TmBlock block = g_array_index(blocks, TmBlock, i);
        block = (TmBlock){MIN(block.rows, scaled->rows), MIN(block.columns, scaled->columns)};
        bool fits = tm_divide_up(scaled->rows, block.rows) == count.rows &&
                    tm_divide_up(scaled->columns, block.columns) == count.columns;
        /* With partial blocks at the edges, many sizes give one grid. */
        if (fits && found && (block.rows != scaled->block_rows || block.columns != scaled->block_columns))
            return tm_fail(error, EINVAL, "it fits several sizes of groups or blocks in its config equally");
        if (fits || i == 0) {
            scaled->block_rows = block.rows;
            scaled->block_columns = block.columns;
        }
        found |= fits;
    }
    return blocks->len > 0 ||
           tm_fail(error, EINVAL,
                   "its scales are not one for the tensor or for each row, and no config gives a group_size, "
                   "weight_block_size or block_structure");
}

bool tm_layer_find_groups(TmLayer *layer, uint64_t *groups, GError **error)
{
    const TmTensor *scales = tm_layer_find(layer, "scales");
    TmScaled *scaled = &layer->scaled;
    if (!tm_layer_find_block(layer, (TmBlock){scaled->rows, scales && scales->rank ? scales->shape[0] : 0},
                             error))
        return false;
    *groups = tm_divide_up(scaled->columns, scaled->block_columns);
    return true;
}

bool tm_layer_groups(TmLayer *layer, const char *last, GError **error)
{
    TmScaled *scaled = &layer->scaled;
    if (!tm_layer_find(layer, last))
        return true;
    if (scaled->scales.columns > TM_MAX_GROUPS)
        return tm_fail(error, EFBIG, "a row is over the limit of 65,536 groups");
    if (!tm_layer_plane(layer, last, TM_TYPE(I32), TM_SHAPE(scaled->columns), false, &scaled->groups, error))
        return false;
    scaled->groups.bits = 32;
    return tm_layer_check_range(&scaled->groups.tensor, scaled->scales.columns - 1, error);
}

cJSON *tm_layer_json(const TmTensor *tensor, GError **error)
{
    size_t size = MIN(tensor->size, TM_MAX_CONFIG + 1);
    void *data = g_malloc(size);
    g_autoptr(GBytes) text = g_bytes_new_take(data, size);
    cJSON *object =
        tm_payload_read(tensor, tensor->dtype, data, size, 0, error) ? tm_settings_parse(text, error) : NULL;
    if (!object)
        g_prefix_error(error, "'%.200s': ", tensor->name);
    return object;
}

bool tm_layer_check_rank(const TmLayer *layer, uint32_t rank, GError **error)
{
    return layer->codes->rank == rank ||
           tm_fail(error, EINVAL, "it has %" PRIu32 " axes, where %" PRIu32 " would fit", layer->codes->rank,
                   rank);
}

void tm_layer_set_matrix(TmLayer *layer, uint64_t rows, uint64_t columns, uint64_t group)
{
    layer->name = tm_layer_name(layer, "weight");
    layer->rank = 2;
    layer->shape[0] = layer->scaled.rows = rows;
    layer->shape[1] = layer->scaled.columns = columns;
    layer->scaled.block_columns = group;
}

void tm_layer_set_codes(TmLayer *layer, bool transposed, unsigned bits, TmPacking packing)
{
    layer->scaled.codes = tm_plane_of(layer->codes, layer->codes->dtype, transposed);
    layer->scaled.codes.bits = (uint8_t)bits;
    layer->scaled.codes.packing = packing;
}
