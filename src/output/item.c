#include "output/item.h"

#include "format/convert.h"
#include "format/text.h"

#include <inttypes.h>

enum { SCAN_BUFFER = 256 * 1024 };

TmItem tm_item_from_source(const TmTensor *tensor, size_t index)
{
    return (TmItem){
        .name = tensor->name, .from = tensor, .id = index * 2, .dtype = tensor->dtype, .home = tensor->file};
}

/* F4 needs pairs, and transposing writes each row by itself. */
static bool can_hold(const TmDtype *type, const TmTensor *tensor)
{
    uint64_t count = tensor->fortran ? tensor->shape[tensor->rank - 1] : tm_tensor_elements(tensor);
    return type->kind == TM_KIND_FLOAT && count % type->group == 0;
}

static bool scan_exactness(const TmItem *item, TmExactness *result, TmProgress *progress, GError **error)
{
    const TmTensor *tensor = item->from;
    g_autofree char *buffer = g_malloc(MIN(tensor->size, SCAN_BUFFER));
    bool exact = true;
    for (uint64_t done = 0; exact && done < tensor->size; done += SCAN_BUFFER) {
        size_t size = MIN(tensor->size - done, SCAN_BUFFER);
        if (!tm_file_read(tensor->file, buffer, size, tensor->offset + done, error) ||
            !tm_progress_add(progress, 0, error))
            return false;
        if (tensor->big_endian)
            tm_swap_bytes(tensor->dtype, buffer, size / sizeof(float));
        exact = tm_narrows_exactly(item->narrow, buffer, size / sizeof(float));
    }
    *result = (TmExactness){item->narrow, exact};
    return true;
}

bool tm_item_choose_type(TmItem *item, const TmCast *cast, TmProgress *progress, GError **error)
{
    if (cast->keep && item->replaces && tm_dtype_castable(item->dtype) &&
        can_hold(item->replaces, item->from)) {
        item->dtype = item->replaces;
        item->narrow = NULL;
        return true;
    }
    if (item->dtype->id != TM_F32 || (cast->to && item->narrow && tm_dtype_castable(item->narrow)))
        item->narrow = NULL;
    if (item->narrow && can_hold(item->narrow, item->from)) {
        TmExactness unknown = {0};
        TmExactness *known = item->exactness ? item->exactness : &unknown;
        if (known->type != item->narrow && !scan_exactness(item, known, progress, error))
            return false;
        if (known->exact)
            item->dtype = item->narrow;
    }
    if (cast->to && tm_dtype_castable(item->dtype))
        item->dtype = cast->to;
    return true;
}

uint64_t tm_item_size(const TmItem *item)
{
    unsigned bits = item->from->dtype->bits;
    return item->dtype->bits == bits ? item->from->size
                                     : item->from->size / (bits / 8) * item->dtype->bits / 8;
}

int tm_item_by_name(gconstpointer a, gconstpointer b)
{
    return tm_compare_bytes(((const TmItem *)a)->name, ((const TmItem *)b)->name);
}

char *tm_item_note(const TmItem *item)
{
    if (item->overflows)
        return g_strdup_printf("%s: %" PRIu64 " value%s overflowed %s", item->name, item->overflows,
                               tm_plural(item->overflows), item->dtype->name);
    if (item->narrow && item->dtype->id == TM_F32)
        return g_strdup_printf("%s: stays F32, as %s cannot hold it exactly (--cast rounds)", item->name,
                               item->narrow->name);
    return NULL;
}
