#include "output/item.h"

#include "format/text.h"
#include "tensor/payload.h"

TmItem tm_item_from_source(const TmTensor *tensor, size_t index)
{
    return (TmItem){
        .name = tensor->name, .from = tensor, .id = index * 2, .dtype = tensor->dtype, .home = tensor};
}

bool tm_item_choose_type(TmItem *item, TmCastKind cast, const TmDtype *to, TmProgress *progress,
                         GError **error)
{
    if (cast == TM_CAST_KEEP && item->replaces && tm_dtype_castable(item->dtype) &&
        tm_payload_fits(item->from, item->replaces)) {
        item->dtype = item->replaces;
        item->narrow = NULL;
        item->cast = cast;
        return true;
    }
    if (item->dtype->id != TM_F32 || (to && item->narrow && tm_dtype_castable(item->narrow)))
        item->narrow = NULL;
    bool exact = false;
    if (item->narrow && !tm_holds_exactly(item->narrow, item->from, item->exactness, &exact, progress, error))
        return false;
    if (exact)
        item->dtype = item->narrow;
    if (to && tm_dtype_castable(item->dtype)) {
        item->dtype = to;
        item->cast = cast;
    }
    return true;
}

bool tm_item_blame(const TmItem *item, GError **error)
{
    if (!error || (*error)->code == ECANCELED)
        return false;
    g_autoptr(GError) cause = g_steal_pointer(error);
    if (cause->code != ERANGE)
        return tm_fail(error, cause->code, "tensor '%.200s': %s", item->name, cause->message);
    /* For a replacement, `keep` is what rounds. */
    const char *way = item->replaces ? "F32" : "keep";
    return tm_fail(error, EIO, "tensor '%.200s': %s; add --cast '%.200s=%s' after the other casts",
                   item->name, cause->message, item->name, way);
}

uint64_t tm_item_size(const TmItem *item)
{
    return tm_payload_size(item->from, item->dtype);
}

int tm_item_by_name(gconstpointer a, gconstpointer b)
{
    return tm_compare_bytes(((const TmItem *)a)->name, ((const TmItem *)b)->name);
}
