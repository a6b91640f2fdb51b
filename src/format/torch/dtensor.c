#include "format/torch/dtensor.h"

#include <string.h>

#define STRANGE_MESH "it is a DTensor whose mesh tensormount does not understand"

enum { MAX_RANKS = 1 << 30 };

/* One dimension of the mesh. */
typedef struct {
    uint64_t size;
    uint64_t coordinate;
    int64_t axis;     /* of the tensor that it cuts, or -1 */
    uint64_t earlier; /* into how many parts later dimensions have cut that before it */
} Cut;

/* A size, or a tuple of those of several dimensions that were flattened into one. 0 if it is neither. */
static uint64_t size_of(const TmValue *value)
{
    uint64_t sizes[TM_TORCH_MAX_RANK];
    uint32_t count = 1;
    if (!tm_value_count(value, sizes) && !tm_value_counts(value, sizes, &count, NULL))
        return 0;
    uint64_t size = 1;
    for (uint32_t i = 0; i < count; i++)
        size = sizes[i] > MAX_RANKS || size * sizes[i] > MAX_RANKS ? 0 : size * sizes[i];
    return size;
}

/* An older mesh has a tensor of its ranks, and a newer one a layout in one of two forms. */
static uint64_t mesh_size(const TmValue *mesh, uint32_t dimension)
{
    const TmValue *layout = tm_value_field(mesh, "_layout");
    const TmValue *axes = tm_value_field(layout, "axes");
    if (axes)
        return size_of(tm_value_field(tm_value_item(axes, dimension), "shape"));
    if (layout)
        return size_of(tm_value_item(tm_value_field(layout, "shape"), dimension));
    const TmValue *ranks = tm_value_field(mesh, tm_value_field(mesh, "mesh") ? "mesh" : "_mesh");
    return ranks ? size_of(tm_value_item(tm_value_item(ranks->arguments, 2), dimension)) : 0;
}

static bool read_placement(const TmValue *placement, uint32_t rank, Cut *cut, GError **why)
{
    g_autofree char *kind = tm_value_name(placement->callee, "torch.");
    bool strided = strcmp(kind, "_StridedShard") == 0;
    const TmValue *axis = tm_value_field(placement, "dim");
    cut->axis = -1;
    cut->earlier = strided ? size_of(tm_value_field(placement, "split_factor")) : 1;
    if (strcmp(kind, "Replicate") == 0)
        return true;
    if (!strided && strcmp(kind, "Shard") != 0)
        return tm_fail(why, EINVAL, "it is a DTensor with %s%s, and only Shard and Replicate can be joined",
                       *kind ? "the placement " : "a placement that is not torch's", kind);
    if (axis && axis->kind == TM_VALUE_INT)
        cut->axis = axis->integer < 0 ? axis->integer + rank : axis->integer;
    return (cut->axis >= 0 && cut->axis < rank) ||
           tm_fail(why, EINVAL, "it is a DTensor that is sharded along an axis that it lacks");
}

/* Newer versions of torch can take the strides of a shard for what they seem, and not for an order. */
static bool has_true_strides(const TmValue *spec, const Cut *cuts, uint32_t count)
{
    const TmValue *as_order = tm_value_field(spec, "use_strided_shard_as_shard_order");
    for (uint32_t i = 0; as_order && as_order->kind == TM_VALUE_BOOL && !as_order->integer && i < count; i++)
        if (cuts[i].earlier != 1)
            return true;
    return false;
}

/* They may also state the order of an axis's cuts, which must be the one that the placements give. */
static bool agrees(const TmValue *spec, int64_t axis, const Cut *cuts, const Cut *const *order, size_t length)
{
    const TmValue *entries = tm_value_field(spec, "shard_order");
    const TmValue *entry = NULL;
    for (size_t i = 0; i < TM_TORCH_MAX_RANK && (entry = tm_value_item(entries, i)); i++) {
        uint64_t stated[TM_TORCH_MAX_RANK];
        uint32_t count = 0;
        if (!tm_value_count(tm_value_item(entry->arguments, 0), stated))
            return false;
        if (stated[0] != (uint64_t)axis)
            continue;
        if (!tm_value_counts(tm_value_item(entry->arguments, 1), stated, &count, NULL) || count != length)
            return false;
        /* A cut into one part may come at any time. */
        for (size_t j = 0, k = 0; j < length; j++) {
            if (order[j]->size == 1)
                continue;
            while (k < length && stated[k] != (uint64_t)(order[j] - cuts))
                k++;
            if (k == length)
                return false;
        }
    }
    return true;
}

/* As torch.chunk does it. */
static void apply(const Cut *cut, TmBox *box)
{
    uint64_t *length = &box->shape[cut->axis];
    uint64_t each = (*length + cut->size - 1) / cut->size;
    uint64_t start = MIN(each * cut->coordinate, *length);
    box->offsets[cut->axis] += start;
    *length = MIN(each, *length - start);
}

/* Cuts are made from left to right, but a strided one waits for so many parts. That is how FSDP shards what
 * tensor parallelism has sharded already. */
static bool cut_axis(const TmValue *spec, const Cut *cuts, uint32_t count, int64_t axis, TmBox *box)
{
    const Cut *order[TM_TORCH_MAX_RANK];
    size_t length = 0;
    for (const Cut *cut = cuts + count; cut-- > cuts;) {
        if (cut->axis != axis)
            continue;
        size_t place = 0;
        uint64_t parts = 1;
        while (parts < cut->earlier && place < length)
            parts *= order[place++]->size;
        if (parts != cut->earlier)
            return false;
        for (size_t i = length++; i > place; i--)
            order[i] = order[i - 1];
        order[place] = cut;
    }
    for (size_t i = 0; i < length; i++)
        apply(order[i], box);
    return agrees(spec, axis, cuts, order, length);
}

bool tm_dtensor_box(const TmValue *size, const TmValue *spec, TmBox *box, GError **why)
{
    *box = (TmBox){0};
    const TmValue *mesh = tm_value_field(spec, "mesh");
    const TmValue *placements = tm_value_field(spec, "placements");
    const TmValue *coordinates = tm_value_field(mesh, "_coordinate_on_dim");
    if (!tm_value_counts(size, box->whole, &box->rank, why))
        return false;
    if (!coordinates || !tm_value_item(placements, 0) || placements->count > TM_TORCH_MAX_RANK)
        return tm_fail(why, EINVAL, STRANGE_MESH);
    /* This rank is not in the mesh. */
    box->empty = coordinates->kind == TM_VALUE_NONE;
    if (box->empty)
        return true;
    Cut cuts[TM_TORCH_MAX_RANK];
    for (uint32_t i = 0; i < placements->count; i++) {
        cuts[i].size = mesh_size(mesh, i);
        if (!tm_value_count(tm_value_item(coordinates, i), &cuts[i].coordinate) ||
            cuts[i].coordinate >= cuts[i].size || coordinates->count != placements->count)
            return tm_fail(why, EINVAL, STRANGE_MESH);
        if (!read_placement(placements->items[i], box->rank, &cuts[i], why))
            return false;
    }
    memcpy(box->shape, box->whole, sizeof box->shape);
    bool usual = !has_true_strides(spec, cuts, placements->count);
    for (uint32_t axis = 0; usual && axis < box->rank; axis++) {
        usual = cut_axis(spec, cuts, placements->count, axis, box);
        box->empty |= box->shape[axis] == 0;
    }
    return usual ||
           tm_fail(
               why, EINVAL,
               "it is a DTensor with a _StridedShard or a shard_order that tensormount does not understand");
}
