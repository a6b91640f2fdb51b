/* Tensors that differ only in the numbers in their names, as one pattern: layers.{0..29}.weight. */
#pragma once

#include "source/checkpoint.h"

typedef struct {
    char *pattern;          /* as a shell would expand it to just their names */
    const TmTensor *sample; /* all have its type and shape */
    uint64_t tensors;
} TmGroup;

/* An array of TmGroup, in the order of `tensors`, which is natural. The names of components stay as they are.
 */
GArray *tm_fold(const TmCheckpoint *checkpoint, const GPtrArray *tensors);

/* The next run of digits that is short enough to count, or the end of the text. Sets its length. */
const char *tm_next_number(const char *text, size_t *length);
