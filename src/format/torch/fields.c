#include "format/torch/fields.h"

#include <string.h>

enum { MAX_FIELDS = 1024 };

static TmValue *entry_of(const TmValue *dict, const char *name)
{
    return dict && dict->count <= 2 * MAX_FIELDS ? tm_value_get(dict, name) : NULL;
}

TmValue *tm_value_field(const TmValue *value, const char *name)
{
    const TmValue *state = value && value->state && !value->keyed ? value->state : value;
    /* A class with __slots__ has a pair of dicts for its state. */
    const TmValue *slots = tm_value_item(state, 1);
    TmValue *slot = entry_of(slots, name);
    return slot ? slot : entry_of(slots ? tm_value_item(state, 0) : state, name);
}

bool tm_value_counts(const TmValue *value, uint64_t *counts, uint32_t *rank, GError **why)
{
    const TmValue *tuple =
        value && tm_value_is(value->callee, "torch.Size") ? tm_value_item(value->arguments, 0) : value;
    if (!tuple || (tuple->kind != TM_VALUE_TUPLE && tuple->kind != TM_VALUE_LIST))
        return tm_fail(why, EINVAL, "its shape or strides are no tuple");
    if (tuple->count > TM_TORCH_MAX_RANK)
        return tm_fail(why, EINVAL, "its rank is over the limit of %d", TM_TORCH_MAX_RANK);
    for (*rank = 0; *rank < tuple->count; ++*rank)
        if (!tm_value_count(tuple->items[*rank], &counts[*rank]))
            return tm_fail(why, EINVAL, "a dimension or a stride is negative, or no integer");
    return true;
}

bool tm_value_dtype(const TmValue *global, const TmDtype **type, GError **why)
{
    g_autofree char *name = tm_value_name(global, "torch.");
    *type = strcmp(name, "float4_e2m1fn_x2") == 0 ? TM_TYPE(F4) : NULL;
    for (const TmDtype *each = tm_dtypes; each < tm_dtypes + TM_UNKNOWN; each++)
        if (each->group == 1 && strcmp(name, each->numpy_name) == 0)
            *type = each;
    return *type || tm_fail(why, EINVAL, "SafeTensors has no type for torch.%s", name);
}
