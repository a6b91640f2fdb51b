#include "format/torch/rebuild.h"

#include "format/text.h"

#include <string.h>

#define SHARDED "it is one rank's part of a ShardedTensor; save it with torch.distributed.checkpoint"

enum { MAX_WRAPPERS = 8 };

/* Finds what the view covers, from its element `first`, and checks that against the storage. */
static bool measure(TmRebuilt *rebuilt, uint64_t first, GError **why)
{
    unsigned width = tm_dtype_group_bytes(rebuilt->type);
    if (!tm_shape_bytes(rebuilt->shape, rebuilt->rank, width * 8, &rebuilt->size, why))
        return false;
    rebuilt->contiguous = true;
    if (rebuilt->size == 0)
        return true;
    uint64_t last = first;
    uint64_t below = 1;
    bool overflow = false;
    for (uint32_t axis = rebuilt->rank; axis-- > 0; below *= rebuilt->shape[axis]) {
        uint64_t reach = 0;
        overflow |= __builtin_mul_overflow(rebuilt->shape[axis] - 1, rebuilt->strides[axis], &reach);
        overflow |= __builtin_add_overflow(last, reach, &last);
        rebuilt->contiguous &= rebuilt->shape[axis] == 1 || rebuilt->strides[axis] == below;
    }
    if (overflow || last >= (rebuilt->storage.size - rebuilt->storage.start) / width)
        return tm_fail(why, EINVAL, "its offset, shape and strides reach outside its storage");
    rebuilt->start = rebuilt->storage.start + first * width;
    rebuilt->end = rebuilt->storage.start + (last + 1) * width;
    return true;
}

static bool read_flags(const TmValue *flags, TmRebuilt *rebuilt, GError **why)
{
    for (uint32_t i = 0; flags && flags->keyed && i < flags->count; i += 2) {
        bool conjugate = tm_value_is(flags->items[i], "conj");
        if (i > 2 || flags->items[i + 1]->kind != TM_VALUE_BOOL ||
            !(conjugate || tm_value_is(flags->items[i], "neg")))
            return tm_fail(why, EINVAL, "it has a flag other than conj and neg");
        *(conjugate ? &rebuilt->conjugate : &rebuilt->negative) = flags->items[i + 1]->integer;
    }
    rebuilt->conjugate &= rebuilt->type->kind == TM_KIND_COMPLEX;
    bool has_sign = rebuilt->type->kind != TM_KIND_BOOL &&
                    (rebuilt->type->kind != TM_KIND_FLOAT || rebuilt->type->bits >= 16);
    return !rebuilt->negative || has_sign ||
           tm_fail(why, EINVAL, "it is a negated view of %s", rebuilt->type->name);
}

static bool read_storage(const TmValue *value, TmRebuilt *rebuilt, GError **why)
{
    if (!tm_storage_read(value, &rebuilt->storage, why))
        return false;
    rebuilt->type = rebuilt->storage.type;
    return rebuilt->type || tm_fail(why, EINVAL,
                                    rebuilt->storage.width > 8 ? "SafeTensors has no type for complex128"
                                                               : "it is a quantized tensor");
}

/* The arguments are storage, offset, shape, strides, two of no interest, for version 3 the type, and flags.
 */
static bool read_view(const TmValue *arguments, bool typed, TmRebuilt *rebuilt, GError **why)
{
    uint64_t first = 0;
    uint32_t strides = 0;
    if (!read_storage(tm_value_item(arguments, 0), rebuilt, why) ||
        (typed && !tm_value_dtype(tm_value_item(arguments, 6), &rebuilt->type, why)) ||
        !tm_value_counts(tm_value_item(arguments, 2), rebuilt->shape, &rebuilt->rank, why) ||
        !tm_value_counts(tm_value_item(arguments, 3), rebuilt->strides, &strides, why))
        return false;
    if (strides != rebuilt->rank || !tm_value_count(tm_value_item(arguments, 1), &first))
        return tm_fail(why, EINVAL, "its offset or its strides are malformed");
    return read_flags(tm_value_item(arguments, 6U + typed), rebuilt, why) && measure(rebuilt, first, why);
}

static bool read_bare_storage(const TmValue *value, TmRebuilt *rebuilt, GError **why)
{
    if (!read_storage(value, rebuilt, why))
        return false;
    rebuilt->rank = 1;
    rebuilt->strides[0] = 1;
    rebuilt->shape[0] = (rebuilt->storage.size - rebuilt->storage.start) / rebuilt->storage.width;
    const TmValue *viewed = tm_value_item(tm_value_item(value->arguments, 5), 2);
    if (viewed && !tm_value_count(viewed, &rebuilt->shape[0]))
        return tm_fail(why, EINVAL, "its storage is malformed");
    return measure(rebuilt, 0, why);
}

static bool refuse_kind(const char *function, GError **why)
{
    static const char *const kinds[][2] = {{"sparse", "a sparse tensor"},
                                           {"qtensor", "a quantized tensor"},
                                           {"meta", "a meta tensor, which has no values"},
                                           {"nested", "a nested tensor"},
                                           {"wrapper", "a wrapper of other tensors"}};
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        if (strstr(function, kinds[i][0]))
            return tm_fail(why, EINVAL, "it is %s", kinds[i][1]);
    return tm_fail(why, EINVAL, "it is made by torch's %s, which tensormount does not know", function);
}

/* NumPy's type codes are a letter and a size, as are ours after their byte order. */
static bool read_numpy_type(const TmValue *dtype, TmRebuilt *rebuilt)
{
    const TmValue *code = dtype ? tm_value_item(dtype->arguments, 0) : NULL;
    for (const TmDtype *type = tm_dtypes; code && type < tm_dtypes + TM_UNKNOWN; type++)
        if (type->descr && tm_value_is(code, type->descr + 1))
            rebuilt->type = type;
    rebuilt->big_endian = rebuilt->type && tm_value_is(tm_value_item(dtype->state, 1), ">");
    return rebuilt->type != NULL;
}

static TmRebuiltKind read_numpy(const TmValue *value, const char *function, TmRebuilt *rebuilt, GError **why)
{
    bool scalar = strcmp(function, "scalar") == 0;
    bool buffer = strcmp(function, "_frombuffer") == 0;
    /* (dtype, bytes), (bytes, dtype, shape, order), or a state of (1, shape, dtype, fortran, bytes) */
    const TmValue *fields = scalar || buffer ? value->arguments : value->state;
    const TmValue *order = tm_value_item(fields, 3);
    rebuilt->storage.content = tm_value_item(fields, buffer ? 0 : scalar ? 1 : 4);
    if (!(scalar || buffer || strcmp(function, "_reconstruct") == 0) || !rebuilt->storage.content ||
        rebuilt->storage.content->kind == TM_VALUE_LIST)
        return TM_REBUILT_NOTHING;
    if (!read_numpy_type(tm_value_item(fields, scalar ? 0 : 2U - buffer), rebuilt)) {
        if (!scalar)
            tm_set_error(why, ENOTSUP, "it is a NumPy array of a type that SafeTensors lacks");
        return scalar ? TM_REBUILT_NOTHING : TM_REBUILT_REFUSED;
    }
    if (!scalar && !tm_value_counts(tm_value_item(fields, 1U + buffer), rebuilt->shape, &rebuilt->rank, why))
        return TM_REBUILT_REFUSED;
    bool fortran = tm_value_is(order, "F") || (order && order->kind == TM_VALUE_BOOL && order->integer);
    if (tm_value_is(order, "K")) {
        tm_set_error(why, EINVAL,
                     "it is a NumPy array with its axes in an order other than C's and Fortran's");
        return TM_REBUILT_REFUSED;
    }
    uint64_t below = 1;
    for (uint32_t i = 0; i < rebuilt->rank; i++) {
        uint32_t axis = fortran ? i : rebuilt->rank - 1 - i;
        rebuilt->strides[axis] = below;
        below *= rebuilt->shape[axis];
    }
    rebuilt->storage.size = TM_MAX_BYTES;
    if (!measure(rebuilt, 0, why))
        return TM_REBUILT_REFUSED;
    rebuilt->storage.size = rebuilt->size;
    return scalar ? TM_REBUILT_SCALAR : TM_REBUILT_TENSOR;
}

static TmRebuiltKind read_call(const TmValue *callee, const TmValue *arguments, int depth, TmRebuilt *rebuilt,
                               GError **why);

static bool read_dtensor(const TmValue *size, const TmValue *state, int depth, TmRebuilt *rebuilt,
                         GError **why)
{
    const TmValue *local = tm_value_field(state, "_local_tensor");
    const TmBox *box = &rebuilt->box;
    if (!local || rebuilt->boxed)
        return tm_fail(why, EINVAL, "it is a DTensor with no plain tensor in it");
    rebuilt->boxed = true;
    if (read_call(local->callee, local->arguments, depth + 1, rebuilt, why) != TM_REBUILT_TENSOR ||
        !tm_dtensor_box(size, tm_value_field(state, "_spec"), &rebuilt->box, why))
        return false;
    bool fits = box->empty ? rebuilt->size == 0
                           : rebuilt->rank == box->rank &&
                                 memcmp(rebuilt->shape, box->shape, box->rank * sizeof(uint64_t)) == 0;
    if (!fits || rebuilt->type->id == TM_F4)
        return tm_fail(why, EINVAL, "it is a DTensor whose part %s",
                       fits ? "is of a packed type" : "has another shape than its placements give");
    rebuilt->rank = box->rank;
    memcpy(rebuilt->shape, box->shape, sizeof box->shape);
    return true;
}

/* The arguments are what rebuilds the plain tensor, the class, the arguments for the first, and a state. */
static TmRebuiltKind read_subclass(const TmValue *arguments, int depth, TmRebuilt *rebuilt, GError **why)
{
    g_autofree char *class = tm_value_name(tm_value_item(arguments, 1), "torch.");
    const TmValue *inner = tm_value_item(arguments, 2);
    bool ok = false;
    if (strcmp(class, "DTensor") == 0)
        ok = read_dtensor(tm_value_item(inner, 2), tm_value_item(arguments, 3), depth, rebuilt, why);
    else if (strcmp(class, "ShardedTensor") == 0)
        ok = tm_fail(why, EINVAL, SHARDED);
    else
        return read_call(tm_value_item(arguments, 0), inner, depth + 1, rebuilt, why);
    return ok ? TM_REBUILT_TENSOR : TM_REBUILT_REFUSED;
}

static TmRebuiltKind read_call(const TmValue *callee, const TmValue *arguments, int depth, TmRebuilt *rebuilt,
                               GError **why)
{
    static const char *const views[] = {"_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", NULL};
    static const char *const parameters[] = {"_rebuild_parameter", "_rebuild_parameter_with_state",
                                             "Parameter", NULL};
    g_autofree char *function = tm_value_name(callee, "torch.");
    const TmValue *first = tm_value_item(arguments, 0);
    bool ok = false;
    if (g_strv_contains(views, function))
        ok = read_view(arguments, g_str_has_suffix(function, "3"), rebuilt, why);
    else if (depth < MAX_WRAPPERS && first && g_strv_contains(parameters, function))
        return read_call(first->callee, first->arguments, depth + 1, rebuilt, why);
    else if (depth < MAX_WRAPPERS && g_str_has_prefix(function, "_rebuild_from_type"))
        return read_subclass(arguments, depth, rebuilt, why);
    else if (g_str_has_prefix(function, "_rebuild_"))
        ok = refuse_kind(function, why);
    else if (strcmp(function, "ShardedTensor") == 0)
        ok = tm_fail(why, EINVAL, SHARDED);
    else if (depth > 0)
        ok = tm_fail(why, EINVAL, "it is a tensor of a kind that tensormount does not know");
    else
        return TM_REBUILT_NOTHING;
    return ok ? TM_REBUILT_TENSOR : TM_REBUILT_REFUSED;
}

TmRebuiltKind tm_rebuild(const TmValue *value, TmRebuilt *rebuilt, GError **why)
{
    bool storage = tm_value_is_storage(value);
    if (!storage && value->kind != TM_VALUE_OBJECT)
        return TM_REBUILT_NOTHING;
    *rebuilt = (TmRebuilt){0};
    if (tm_value_is(value->callee, "_io.BytesIO")) {
        tm_set_error(why, ENOTSUP, "it is a BytesIO, which SafeTensors cannot hold");
        return TM_REBUILT_REFUSED;
    }
    if (storage)
        return read_bare_storage(value, rebuilt, why) ? TM_REBUILT_TENSOR : TM_REBUILT_REFUSED;
    g_autofree char *function = tm_value_name(value->callee, "numpy.");
    return *function ? read_numpy(value, function, rebuilt, why)
                     : read_call(value->callee, value->arguments, 0, rebuilt, why);
}
