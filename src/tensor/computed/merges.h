/* The ways of merging tensors of one shape, each in a file of its own. docs/merging.md has the formulas. */
#pragma once

#include "tensor/computed/formula.h"

typedef struct {
    const TmTensor *inputs; /* the base first, if there is one */
    size_t count;
    const double *weights; /* of the others. They must outlive the result */
    double density;
} TmMerging;

typedef TmTensor TmMerger(TmMerging merging);

TmMerger tm_merge_linear, tm_merge_slerp, tm_merge_task, tm_merge_ties;

/* x - base, in place of x. Equal infinities, as masks have them, do not differ. */
void tm_subtract_base(float *x, const TmLooseFloat *base, size_t count);
