#include "output/image.h"

#include "format/safetensors/header.h"
#include "output/order.h"
#include "tensor/payload.h"

#include <stdlib.h>
#include <string.h>

static TmImage *image_new(GBytes *header)
{
    TmImage *image = g_new(TmImage, 1);
    *image = (TmImage){header, g_array_new(FALSE, FALSE, sizeof(TmExtent)), g_bytes_get_size(header)};
    return image;
}

void tm_image_free(TmImage *image)
{
    g_bytes_unref(image->header);
    g_array_unref(image->extents);
    g_free(image);
}

/* Neighbours in one file become one extent, which the kernel can copy in one go. */
static void append(TmImage *image, TmRange range, TmItem *item)
{
    GArray *extents = image->extents;
    TmExtent *last = extents->len ? &g_array_index(extents, TmExtent, extents->len - 1) : NULL;
    if (last && !last->item && !item && last->range.file == range.file &&
        last->range.offset + last->range.size == range.offset)
        last->range.size += range.size;
    else if (range.size)
        g_array_append_vals(extents, &(TmExtent){image->size, range, item}, 1);
    image->size += range.size;
}

static bool describe(GString *header, const GPtrArray *items, size_t prefix, GError **error)
{
    uint64_t payloads = 0;
    for (guint i = 0; i < items->len; i++) {
        const TmItem *item = items->pdata[i];
        TmTensor stored = *item->from;
        stored.name = item->name + prefix;
        stored.dtype = item->dtype;
        stored.offset = payloads;
        stored.size = tm_item_size(item);
        payloads += stored.size;
        if (payloads >= TM_MAX_BYTES)
            return tm_fail(error, EFBIG, "the size of the archive overflows");
        if (!tm_header_add(header, &stored, error))
            return false;
    }
    return true;
}

/* The place within a block at which the payloads must start for the most of them to keep theirs. */
static uint64_t best_start(const TmImage *payloads, const GPtrArray *items)
{
    unsigned widest = 1;
    for (guint i = 0; i < items->len; i++)
        widest = MAX(widest, tm_item_alignment(items->pdata[i]));
    uint64_t gains[TM_BLOCK] = {0};
    size_t best = 0;
    for (guint i = 0; i < payloads->extents->len; i++) {
        const TmExtent *extent = &g_array_index(payloads->extents, TmExtent, i);
        uint64_t start = (extent->range.offset - extent->start) % TM_BLOCK;
        if (extent->item || start % widest || extent->range.size < TM_BLOCK)
            continue;
        gains[start] += extent->range.size;
        best = gains[start] > gains[best] ? start : best;
    }
    return gains[best] ? best : UINT64_MAX;
}

static void put_header(TmImage *image, GBytes *header)
{
    g_bytes_unref(image->header);
    image->header = header;
    image->size += g_bytes_get_size(header);
    for (guint i = 0; i < image->extents->len; i++)
        g_array_index(image->extents, TmExtent, i).start += g_bytes_get_size(header);
}

/* It fills the pile's room, or the least that this can grow to. */
static bool finish_in_room(GString *header, const TmPile *pile, GError **error)
{
    uint64_t needed = (header->len / TM_ROOM_STEP + 1) * TM_ROOM_STEP;
    uint64_t room = MAX(pile->room, needed);
    return room <= TM_MAX_HEADER ? tm_header_finish_at(header, room, 0, error)
                                 : tm_header_finish(header, error);
}

static bool finish(GString *header, uint64_t start, GError **error)
{
    return start == UINT64_MAX ? tm_header_finish(header, error)
                               : tm_header_finish_at(header, TM_BLOCK, start, error);
}

TmImage *tm_image_of_archive(const GPtrArray *items, size_t prefix, GTree *metadata, const TmPile *pile,
                             bool reflink, GError **error)
{
    g_autoptr(GPtrArray) sorted = g_ptr_array_copy((GPtrArray *)items, NULL, NULL);
    (pile ? tm_order_as_piled : reflink ? tm_order_as_source : tm_order_canonically)(sorted);
    g_autoptr(GString) header = tm_header_begin(metadata);
    if (!describe(header, sorted, prefix, error))
        return NULL;
    g_autoptr(TmImage) image = image_new(g_bytes_new_static("", 0));
    for (guint i = 0; i < sorted->len; i++) {
        TmItem *item = sorted->pdata[i];
        TmRange range;
        if (tm_payload_range(item->from, item->dtype, &range))
            append(image, range, NULL);
        else
            append(image, (TmRange){.size = tm_item_size(item)}, item);
    }
    if (!(pile ? finish_in_room(header, pile, error)
               : finish(header, reflink ? best_start(image, sorted) : UINT64_MAX, error)))
        return NULL;
    put_header(image, g_string_free_to_bytes(g_steal_pointer(&header)));
    return g_steal_pointer(&image);
}

TmImage *tm_image_of_text(GBytes *text)
{
    return image_new(g_bytes_ref(text));
}

TmImage *tm_image_of_range(TmRange range)
{
    TmImage *image = image_new(g_bytes_new_static("", 0));
    append(image, range, NULL);
    return image;
}

static int locate(const void *key, const void *member)
{
    uint64_t offset = *(const uint64_t *)key;
    const TmExtent *extent = member;
    return offset < extent->start ? -1 : offset - extent->start >= extent->range.size;
}

static bool read_extent(const TmExtent *extent, void *out, size_t size, uint64_t offset, GError **error)
{
    const TmItem *item = extent->item;
    if (!item)
        return tm_file_read(extent->range.file, out, size, extent->range.offset + offset, error);
    return tm_payload_read(item->from, item->dtype, out, size, offset, error) || tm_item_blame(item, error);
}

ssize_t tm_image_read(const TmImage *image, void *out, size_t size, uint64_t offset, GError **error)
{
    size = offset < image->size ? MIN(size, image->size - offset) : 0;
    size_t header = g_bytes_get_size(image->header);
    size_t done = offset < header ? MIN(size, header - offset) : 0;
    if (done)
        memcpy(out, (const char *)g_bytes_get_data(image->header, NULL) + offset, done);
    while (done < size) {
        uint64_t at = offset + done;
        const TmExtent *extent =
            bsearch(&at, image->extents->data, image->extents->len, sizeof *extent, locate);
        uint64_t skip = at - extent->start;
        size_t count = MIN(size - done, extent->range.size - skip);
        if (!read_extent(extent, (char *)out + done, count, skip, error))
            return -1;
        done += count;
    }
    return (ssize_t)size;
}
