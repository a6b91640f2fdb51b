/* What rounding has cost. */
#pragma once

#include "format/dtype.h"

typedef struct {
    uint64_t overflows; /* values that had no place in the new type */
    uint64_t zeroed;
    float worst; /* the largest relative error of the others */
} TmLoss;

/* tm_convert to a type of at most 32 bits, which adds what it costs to `loss`. */
void tm_convert_measuring(TmLoss *loss, const TmDtype *from, const void *in, const TmDtype *to, void *out,
                          size_t count);

static inline void tm_loss_add(TmLoss *loss, TmLoss more)
{
    *loss =
        (TmLoss){loss->overflows + more.overflows, loss->zeroed + more.zeroed, MAX(loss->worst, more.worst)};
}
