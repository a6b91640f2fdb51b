/* Sums over runs of float32, in float64. They are added up in a fixed order, so each processor gives the same
 * bits. */
#pragma once

#include "format/dtype.h"
#include "format/numbers/vector.h"

/* A quick test of stored floats. False means only that a closer look is needed. */
bool tm_surely_finite(const TmDtype *type, const void *in, size_t count);

typedef struct {
    float min; /* one of these two is not finite if any value is not */
    float max;
    double sum;     /* of the values less the first */
    double squares; /* likewise */
} TmSums;

/* Of at least one value. */
TmSums tm_sums_of(const TmLooseFloat *values, size_t count);

typedef struct {
    double aa; /* the sum of a * a, and so on, with d = b - a */
    double bb;
    double ab;
    double dd;
    double largest;  /* |d| */
    uint64_t unlike; /* pairs whose bits differ */
    uint64_t unequal;
} TmPairSums;

/* If any value is not finite, neither is aa + bb. */
TmPairSums tm_pair_sums_of(const TmLooseFloat *a, const TmLooseFloat *b, size_t count);
