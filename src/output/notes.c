#include "output/notes.h"

#include "format/text.h"

#include <inttypes.h>

enum { EXAMPLES = 5 };

/* Each gives its line about an item, or NULL. `usual` is the 16-bit type of nearly all the source, or NULL.
 */
typedef char *Remark(const TmItem *item, const TmDtype *usual);

static char *on_zeros(const TmItem *item, G_GNUC_UNUSED const TmDtype *usual)
{
    uint64_t count = item->loss.zeroed;
    return count ? g_strdup_printf("%.200s: %" PRIu64 " value%s became zero in %s", item->name, count,
                                   tm_plural(count), item->dtype->name)
                 : NULL;
}

static char *on_staying(const TmItem *item, G_GNUC_UNUSED const TmDtype *usual)
{
    if (!item->narrow || item->dtype->id != TM_F32 || item->cast > TM_CAST_KEEP)
        return NULL;
    return g_strdup_printf("%.200s: stays F32, as %s cannot hold it exactly (--cast rounds)", item->name,
                           item->narrow->name);
}

static char *on_stranger(const TmItem *item, const TmDtype *usual)
{
    if (!usual || tm_item_is_from_source(item) || item->narrow || item->spared || item->cast > TM_CAST_KEEP ||
        !tm_dtype_castable(item->dtype) || item->dtype->bits <= usual->bits || item->dtype == item->replaces)
        return NULL;
    return g_strdup_printf("%.200s: is %s in a model that is otherwise %s (--cast %s rounds it)", item->name,
                           item->dtype->name, usual->name, usual->name);
}

static const TmDtype *usual_type(const TmPlan *plan)
{
    double elements[TM_UNKNOWN] = {0};
    double all = 0;
    for (guint i = 0; i < plan->items->len; i++) {
        const TmItem *item = &g_array_index(plan->items, TmItem, i);
        if (tm_item_is_from_source(item) && tm_dtype_castable(item->dtype)) {
            elements[item->dtype->id] += (double)tm_tensor_elements(item->from);
            all += (double)tm_tensor_elements(item->from);
        }
    }
    const TmDtype *narrow = elements[TM_BF16] > elements[TM_F16] ? TM_TYPE(BF16) : TM_TYPE(F16);
    return elements[narrow->id] > 0.75 * all ? narrow : NULL;
}

static void on_rounding(const GPtrArray *items, GPtrArray *notes)
{
    const TmItem *worst = NULL;
    guint rounded = 0;
    for (guint i = 0; i < items->len; i++) {
        const TmItem *item = items->pdata[i];
        rounded += item->loss.worst > 0;
        if (item->loss.worst > (worst ? worst->loss.worst : 0))
            worst = item;
    }
    if (worst)
        g_ptr_array_add(notes,
                        g_strdup_printf("%u rounded: the worst relative error of a value is %.3g, in %.200s",
                                        rounded, (double)worst->loss.worst, worst->name));
}

static void on_spared(const GPtrArray *items, TmSparing sparing, const char *what, GPtrArray *notes)
{
    const char *example = NULL;
    guint count = 0;
    for (guint i = 0; i < items->len; i++)
        if (((const TmItem *)items->pdata[i])->spared == sparing && count++ == 0)
            example = ((const TmItem *)items->pdata[i])->name;
    if (example)
        g_ptr_array_add(notes, g_strdup_printf("%u kept %s, such as %.200s (--cast GLOB=TYPE rounds them)",
                                               count, what, example));
}

void tm_notes_on_items(const GPtrArray *items, const TmPlan *plan, GPtrArray *notes)
{
    static Remark *const remarks[] = {on_zeros, on_staying, on_stranger};
    const TmDtype *usual = usual_type(plan);
    on_rounding(items, notes);
    on_spared(items, TM_SPARED_SCALE, "as scales of quantized weights", notes);
    on_spared(items, TM_SPARED_ROUTER, "in F32 as routers of experts", notes);
    for (size_t kind = 0; kind < G_N_ELEMENTS(remarks); kind++) {
        guint count = 0;
        for (guint i = 0; i < items->len; i++) {
            g_autofree char *line = remarks[kind](items->pdata[i], usual);
            if (line && ++count <= EXAMPLES)
                g_ptr_array_add(notes, g_steal_pointer(&line));
        }
        if (count > EXAMPLES)
            g_ptr_array_add(notes, g_strdup_printf("and %u more like that", count - EXAMPLES));
    }
}
