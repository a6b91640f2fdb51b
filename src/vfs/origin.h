/* An origin is what a file holds before anyone writes to it. A tensor of the source and a component's
 * metadata never change, and need no lock. The other two kinds lie in the live model, and vfs/live/shown.h
 * has their bytes: the untouched companion of the file's path, and a shard or an index, which cannot be
 * written. */
#pragma once

#include "source/checkpoint.h"
#include "tensor/ahead.h"

typedef enum {
    TM_ORIGIN_NONE,
    TM_ORIGIN_TENSOR,
    TM_ORIGIN_METADATA,
    TM_ORIGIN_COMPANION,
    TM_ORIGIN_MADE
} TmOriginKind;

typedef struct {
    unsigned kind : 3;
    unsigned index : 29; /* of the tensor or the component */
} TmOrigin;

static inline TmOrigin tm_origin(TmOriginKind kind, size_t index)
{
    return (TmOrigin){kind & 7U, index & ((1U << 29) - 1)};
}

/* All origins of one source, which must outlive it. */
typedef struct {
    const TmCheckpoint *source;
    TmNpyStyle style;
    GPtrArray *names; /* of each component's metadata */
    GPtrArray *texts; /* of GBytes: each component's __metadata__.json */
    TmAhead *ahead;
} TmOrigins;

TmOrigins *tm_origins_new(const TmCheckpoint *source, TmNpyStyle style);
void tm_origins_free(TmOrigins *origins);

/* NULL for any other kind. */
const TmTensor *tm_origin_tensor(const TmOrigins *origins, TmOrigin origin);

/* The name in the source, and the origin of a name. NULL stands for none. */
const char *tm_origin_name(const TmOrigins *origins, TmOrigin origin);
TmOrigin tm_origin_find(const TmOrigins *origins, const char *name);

/* These show it as a file. */
uint64_t tm_origin_size(const TmOrigins *origins, TmOrigin origin);
bool tm_origin_read(const TmOrigins *origins, TmOrigin origin, size_t size, uint64_t offset, TmSlice *slice,
                    GError **error);

/* Writes the first `size` bytes to the empty file `fd`. */
bool tm_origin_copy(const TmOrigins *origins, TmOrigin origin, uint64_t size, int fd, GError **error);
