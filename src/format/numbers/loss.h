/* What rounding has cost. */
#pragma once

#include "format/dtype.h"

typedef struct {
    uint64_t overflows; /* values that had no place in the new type */
    uint64_t zeroed;
    float worst; /* the largest relative error of the others */
} TmLoss;

/* Compares floats with what tm_convert made of them, which has at most 32 bits. Counts no overflows. */
void tm_loss_measure(TmLoss *loss, const TmDtype *from, const void *in, const TmDtype *to, const void *out,
                     size_t count);
