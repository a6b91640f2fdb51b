/* One tensor on its way into an archive, and the choice of its type there. */
#pragma once

#include "format/npy/npy.h"
#include "io/file.h"
#include "io/progress.h"

/* The --cast option. */
typedef struct {
    const TmDtype *to;
    bool keep;
} TmCast;

/* Remembers what reading a whole payload has shown. Ready for use when zeroed. */
typedef struct {
    const TmDtype *type;
    bool exact;
} TmExactness;

typedef struct {
    const char *name;
    const TmTensor *from;
    uint64_t id;             /* equal for equal contents, within one process */
    const TmDtype *dtype;    /* in the archive */
    const TmDtype *narrow;   /* what float32 goes back to if that is exact, or NULL */
    const TmDtype *replaces; /* the type of the tensor that it replaces, or NULL */
    TmExactness *exactness;  /* may be NULL */
    const TmFile *home;      /* the source file whose shard it belongs in, or NULL */
    bool assumed;            /* its file has bytes of no type, which take that of `replaces` */
    uint64_t overflows;      /* set by writing */
} TmItem;

/* An item for a tensor of an open checkpoint, as it is. */
TmItem tm_item_from_source(const TmTensor *tensor, size_t index);

/* The id for contents from any other place, by a number that is never used twice. */
static inline uint64_t tm_item_other_id(uint64_t number)
{
    return number * 2 + 1;
}

/* Sets `dtype`. Reads the payload if that depends on exactness. */
bool tm_item_choose_type(TmItem *item, const TmCast *cast, TmProgress *progress, GError **error);

/* The bytes that it takes in the archive. */
uint64_t tm_item_size(const TmItem *item);

/* For g_array_sort: by the bytes of the names. */
int tm_item_by_name(gconstpointer a, gconstpointer b);

/* What the user must hear about a written item (overflow, float32 that stayed, a type assumed), or NULL. */
char *tm_item_note(const TmItem *item);
