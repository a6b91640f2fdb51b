#include "output/order.h"

#include "format/safetensors/header.h"
#include "output/item.h"

enum { WIDEST = 8 };

static const TmItem *item_of(gconstpointer pointer)
{
    return *(const TmItem *const *)pointer;
}

static int by_archive_order(gconstpointer a, gconstpointer b)
{
    return tm_header_order(item_of(a)->dtype, item_of(a)->name, item_of(b)->dtype, item_of(b)->name);
}

void tm_order_canonically(GPtrArray *items)
{
    g_ptr_array_sort(items, by_archive_order);
}

unsigned tm_item_alignment(const TmItem *item)
{
    return item->dtype->bits % 8 ? 1 : tm_dtype_group_bytes(item->dtype);
}

static int widest_first(gconstpointer a, gconstpointer b)
{
    return (int)tm_item_alignment(item_of(b)) - (int)tm_item_alignment(item_of(a));
}

/* The tensor of the source whose bytes it can stand in for, or NULL. */
static const TmTensor *place_of(const TmItem *item)
{
    const TmTensor *place = tm_item_is_from_source(item) ? item->from : item->home;
    return place && place->size == tm_item_size(item) ? place : NULL;
}

/* The source's tensors lie in one array, in the order of their files and offsets. */
static int by_place(gconstpointer a, gconstpointer b)
{
    const TmTensor *x = place_of(item_of(a));
    const TmTensor *y = place_of(item_of(b));
    return x != y ? (x > y) - (x < y)
                  : tm_item_is_from_source(item_of(b)) - tm_item_is_from_source(item_of(a));
}

/* Gives the number of items before the last boundary that suits `width`, and whether all are aligned. */
static bool survey(const GPtrArray *items, unsigned width, guint *before)
{
    uint64_t offset = 0;
    bool aligned = true;
    *before = 0;
    for (guint i = 0; i < items->len; i++) {
        aligned &= offset % tm_item_alignment(items->pdata[i]) == 0;
        offset += tm_item_size(items->pdata[i]);
        *before = offset % width ? *before : i + 1;
    }
    return aligned;
}

/* What follows the last suitable boundary is narrower than the newcomers' widest, and makes way. */
static void append_aligned(GPtrArray *kept, GPtrArray *newcomers)
{
    guint before = kept->len;
    g_ptr_array_sort(newcomers, widest_first);
    if (newcomers->len)
        survey(kept, tm_item_alignment(newcomers->pdata[0]), &before);
    for (guint i = before; i < kept->len; i++)
        g_ptr_array_add(newcomers, kept->pdata[i]);
    g_ptr_array_set_size(kept, (gint)before);
    g_ptr_array_sort(newcomers, widest_first);
    g_ptr_array_extend(kept, newcomers, NULL, NULL);
}

void tm_order_as_source(GPtrArray *items)
{
    g_autoptr(GPtrArray) placed = g_ptr_array_new();
    g_autoptr(GPtrArray) kept = g_ptr_array_new();
    g_autoptr(GPtrArray) newcomers = g_ptr_array_new();
    for (guint i = 0; i < items->len; i++)
        g_ptr_array_add(place_of(items->pdata[i]) ? placed : newcomers, items->pdata[i]);
    g_ptr_array_sort(placed, by_place);
    for (guint i = 0; i < placed->len; i++) {
        bool taken = i > 0 && place_of(placed->pdata[i]) == place_of(placed->pdata[i - 1]);
        g_ptr_array_add(taken ? newcomers : kept, placed->pdata[i]);
    }
    guint before = 0;
    if (!survey(kept, WIDEST, &before))
        g_ptr_array_sort(kept, widest_first);

    /* After an odd end, those that can go to the front, where the header's blanks make up for them. */
    g_autoptr(GPtrArray) last = g_ptr_array_new();
    g_ptr_array_set_size(items, 0);
    for (guint i = 0; i < newcomers->len; i++) {
        bool first = before < kept->len && tm_item_size(newcomers->pdata[i]) % WIDEST == 0;
        g_ptr_array_add(first ? items : last, newcomers->pdata[i]);
    }
    append_aligned(kept, last);
    g_ptr_array_extend(items, kept, NULL, NULL);
}

static int by_slot(gconstpointer a, gconstpointer b)
{
    const TmSlot *x = item_of(a)->slot;
    const TmSlot *y = item_of(b)->slot;
    if (x->pile != y->pile)
        return x->pile->number < y->pile->number ? -1 : 1;
    return tm_slot_compare(x, y);
}

void tm_order_as_piled(GPtrArray *items)
{
    g_ptr_array_sort(items, by_slot);
}
