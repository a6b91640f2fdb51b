/* Sums of products of float32. Each element is worked out in one order, wherever in a run it lies. */
#pragma once

#include "format/numbers/vector.h"

#include <stddef.h>

/* out = out * keep + in * weight */
void tm_blend(TmLooseFloat *out, float keep, const float *in, float weight, size_t count);

/* scale times the product of two matrices. */
typedef struct {
    const float *left;  /* [rows, rank] */
    const float *right; /* [rank, width] */
    size_t rank;
    size_t width;
    float scale;
} TmProduct;

/* Adds its elements in C order to `out`, from `skip` on, which is less than the width. */
void tm_add_product(const TmProduct *product, TmLooseFloat *out, size_t count, size_t skip);
