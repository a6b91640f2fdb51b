/* Whether a type holds all of a tensor's values exactly. */
#pragma once

#include "format/tensor.h"
#include "io/progress.h"

#include <stdatomic.h>

/* Remembers what reading a whole payload has shown, for any thread. Ready for use when zeroed. */
typedef struct {
    atomic_uint tried; /* a bit for each type */
    atomic_uint exact;
} TmExactness;

static inline bool tm_known_exact(const TmExactness *known, const TmDtype *type)
{
    return known->exact >> type->id & 1;
}

/* Reads the payload as far as need be, unless `known` has the answer. That and `progress` may be NULL. */
bool tm_holds_exactly(const TmDtype *type, const TmTensor *tensor, TmExactness *known, bool *exact,
                      TmProgress *progress, GError **error);
