/* An image: a file yet to be written, as a header and the extents that follow it.
 *
 * Laying one out reads no payload. It points to its items and files, which must outlive it. */
#pragma once

#include "output/item.h"

/* The block of the filesystems that can clone, as they are usually made. */
enum { TM_BLOCK = 4096 };

/* A stretch of an image. */
typedef struct {
    uint64_t start;
    TmRange range; /* its size; and, unless there is an item, the bytes that it repeats */
    TmItem *item;  /* whose payload must be decoded or converted, or NULL */
} TmExtent;

typedef struct {
    GBytes *header;
    GArray *extents; /* of TmExtent: in order, with no gap, none empty */
    uint64_t size;
} TmImage;

/* The SafeTensors file of `items`, an array of TmItem * whose types are chosen. Their names lose their first
 * `prefix` bytes. It is canonical; or what `pile` would become, if they fill that; or with `reflink` laid out
 * to share blocks with the source. */
TmImage *tm_image_of_archive(const GPtrArray *items, size_t prefix, GTree *metadata, const TmPile *pile,
                             bool reflink, GError **error);

TmImage *tm_image_of_text(GBytes *text);

TmImage *tm_image_of_range(TmRange range);

void tm_image_free(TmImage *image);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmImage, tm_image_free)

/* Returns the bytes read, fewer only at the end of the image, or -1. */
ssize_t tm_image_read(const TmImage *image, void *out, size_t size, uint64_t offset, GError **error);
