/* Going through the values of a tensor, or of two side by side, in constant memory and on all cores. */
#pragma once

#include "format/tensor.h"
#include "io/progress.h"

enum { TM_BATCH = 2048 };

/* Some elements as they are stored: few enough to stay in the processor's nearest cache. */
typedef struct {
    const TmDtype *type; /* U8 for an opaque tensor */
    const char *stored;
    size_t count;
} TmBatch;

typedef struct {
    size_t size; /* of the figures about one piece, which start as zeros */
    /* Adds a batch of each tensor to the figures of a piece. */
    void (*add)(void *figures, const TmBatch *batches, const void *data);
    /* Takes those of each piece in turn. Returns false if it has seen enough. */
    bool (*merge)(const void *figures, void *data);
    void *data;
} TmTally;

/* `b` is NULL, or has as many of these as `a`. */
bool tm_tally(const TmTensor *a, const TmTensor *b, const TmTally *tally, TmProgress *progress,
              GError **error);

/* Its elements; its bytes, if it is opaque. */
uint64_t tm_tally_count(const TmTensor *tensor);

/* Whether float32 holds each value of the type. */
static inline bool tm_fits_singles(const TmDtype *type)
{
    return type->kind == TM_KIND_FLOAT && type->bits <= 32;
}
