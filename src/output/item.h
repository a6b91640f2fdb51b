/* One tensor on its way into an archive, and the choice of its type there. */
#pragma once

#include "format/npy/npy.h"
#include "format/numbers/loss.h"
#include "io/file.h"
#include "io/pile.h"
#include "tensor/exact.h"

/* Which --cast has decided an item's type. */
typedef enum __attribute__((packed)) {
    TM_CAST_NONE,
    TM_CAST_KEEP,
    TM_CAST_GLOB,
    TM_CAST_ALL,
} TmCastKind;

/* As what --cast TYPE has passed over an item. */
typedef enum __attribute__((packed)) { TM_NOT_SPARED, TM_SPARED_SCALE, TM_SPARED_ROUTER } TmSparing;

typedef struct {
    const char *name;
    const TmTensor *from;
    uint64_t id;             /* equal for equal contents, within one process */
    const TmDtype *dtype;    /* in the archive */
    const TmDtype *narrow;   /* what float32 goes back to if that is exact, or NULL */
    const TmDtype *replaces; /* the type of the tensor that it replaces, or NULL */
    TmExactness *exactness;  /* may be NULL */
    const TmTensor *home;    /* the tensor of the source whose shard and place it takes, or NULL */
    const TmSlot *slot;      /* where its payload lies in a pile, or NULL */
    TmLoss loss;             /* set by writing */
    TmCastKind cast;
    TmSparing spared;
} TmItem;

/* An item for a tensor of an open checkpoint, as it is. */
TmItem tm_item_from_source(const TmTensor *tensor, size_t index);

/* The id for contents from any other place, by a number that is never used twice. */
static inline uint64_t tm_item_other_id(uint64_t number)
{
    return number * 2 + 1;
}

static inline bool tm_item_is_from_source(const TmItem *item)
{
    return item->id % 2 == 0;
}

/* Sets `dtype`, under a cast of this kind to `to` (or NULL). Reads the payload if that depends on exactness.
 */
bool tm_item_choose_type(TmItem *item, TmCastKind cast, const TmDtype *to, TmProgress *progress,
                         GError **error);

/* Adds its name to an error of reading it as its type, and to an overflow the way round. Returns false. */
bool tm_item_blame(const TmItem *item, GError **error);

/* The bytes that it takes in the archive. */
uint64_t tm_item_size(const TmItem *item);

/* For g_array_sort: by the bytes of the names. */
int tm_item_by_name(gconstpointer a, gconstpointer b);
