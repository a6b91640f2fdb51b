/* Which box of a DTensor one rank holds. */
#pragma once

#include "format/torch/fields.h"

typedef struct {
    uint32_t rank;
    uint64_t whole[TM_TORCH_MAX_RANK];
    uint64_t offsets[TM_TORCH_MAX_RANK];
    uint64_t shape[TM_TORCH_MAX_RANK];
    bool empty;
} TmBox;

/* `size` is the shape of the whole, and `spec` the DTensorSpec. */
bool tm_dtensor_box(const TmValue *size, const TmValue *spec, TmBox *box, GError **why);
