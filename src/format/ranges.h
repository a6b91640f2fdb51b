/* A set of byte offsets, in bounded memory. Ready for use when zeroed. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t prefix; /* it holds every offset below this */
    GTree *rest;     /* start -> end, of ranges that touch neither the prefix nor each other */
} TmRanges;

/* Returns false, and adds nothing, if the set would get too many gaps. */
bool tm_ranges_add(TmRanges *ranges, uint64_t start, uint64_t end);

/* Keeps only the offsets below `end`. */
void tm_ranges_clip(TmRanges *ranges, uint64_t end);

/* Steps to the first range that ends after *end. Start with *end at 0. */
bool tm_ranges_next(const TmRanges *ranges, uint64_t *start, uint64_t *end);

/* The first offset from this one on that it does not hold. */
uint64_t tm_ranges_skip(const TmRanges *ranges, uint64_t offset);

void tm_ranges_clear(TmRanges *ranges);
