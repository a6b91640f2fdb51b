#include "source/quantized/layer.h"

#include "format/config.h"
#include "format/text.h"
#include "tensor/payload.h"
#include "tensor/stats.h"

#include <inttypes.h>
#include <string.h>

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

static char *name_of(const TmLayer *layer, const char *last)
{
    if (*last == '*')
        return g_strconcat(layer->codes->name, last + 1, NULL);
    return g_strdup_printf("%.*s%s", (int)(layer->last - layer->codes->name), layer->codes->name, last);
}

const TmTensor *tm_layer_find(const TmLayer *layer, const char *last)
{
    g_autofree char *name = name_of(layer, last);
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
    g_autofree char *name = name_of(layer, last);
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
    layer->name = name_of(layer, "weight");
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
