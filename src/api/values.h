/* What the caller hands to an editor, as the bytes of a .npy file. */
#pragma once

#include "format/npy/npy.h"
#include "vfs/named/files.h"

/* An array in the caller's memory. Its axes go from the innermost outwards. */
typedef struct {
    const char *data;
    uint64_t run; /* the bytes that lie together */
    size_t rank;
    uint64_t counts[TM_NPY_MAX_RANK];
    int64_t strides[TM_NPY_MAX_RANK];
} TmMemory;

/* The arguments are those of tensormount_put. `memory` must outlive the filling, whose head the caller frees.
 */
bool tm_filling_of_memory(const char *type, size_t rank, const uint64_t *shape, const int64_t *strides,
                          const void *data, TmMemory *memory, TmFilling *filling, GError **error);

/* In its own type. Likewise. */
TmFilling tm_filling_of_tensor(const TmTensor *tensor, mode_t readers);

/* Has it take its values from memory, in C order. */
void tm_filling_from(TmFilling *filling, const void *data, TmMemory *memory);
