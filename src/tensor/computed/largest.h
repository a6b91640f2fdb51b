/* Which differences of an input from the first are its largest, found without holding or sorting them. */
#pragma once

#include "tensor/computed/formula.h"

/* Those above the least count, and those that equal it and lie before `end`. */
typedef struct {
    uint32_t least; /* the bits of a magnitude, which order as it does */
    uint64_t end;
} TmLargest;

#define TM_MAGNITUDE 0x7FFFFFFFU

bool tm_find_largest(const TmFormula *formula, size_t input, uint64_t count, TmLargest *largest,
                     GError **error);
