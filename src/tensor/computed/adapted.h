/* What an adapter does to a weight, which counts as a matrix of its first axis by all others. */
#pragma once

#include "tensor/computed/formula.h"

/* The factors that were needed last, in bounded memory. It must outlive the tensors that use it. */
typedef struct TmShelf TmShelf;

TmShelf *tm_shelf_new(void);
void tm_shelf_free(TmShelf *shelf);

typedef struct {
    TmTensor up;   /* [outputs, rank] */
    TmTensor down; /* [rank, inputs] */
    float scale;
    bool transposed; /* the weight is [inputs, outputs] */
    TmShelf *shelf;
} TmLowRank;

/* weight + scale * up * down */
TmTensor tm_add_low_rank(const TmTensor *weight, TmLowRank update);

/* Each row, or each column, scaled to its entry of `lengths`. */
TmTensor tm_set_lengths(const TmTensor *weight, const TmTensor *lengths, bool columns);

/* With those of `rows` at these indexes, which it copies. They must differ. */
TmTensor tm_replace_rows(const TmTensor *weight, const TmTensor *rows, const uint64_t *indexes);

/* bias + scale * more */
TmTensor tm_add_scaled(const TmTensor *bias, const TmTensor *more, float scale);
