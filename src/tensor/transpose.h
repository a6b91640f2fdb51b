/* Reading a Fortran-order payload as runs in C order, in bounded memory. */
#pragma once

#include "io/file.h"

/* Takes `count` elements that belong at element `first` of the C-order tensor, and may change
 * them. Runs come in no particular order. One starts at an odd element only if the last
 * dimension is odd. */
typedef bool TmRunSink(void *elements, size_t count, uint64_t first, void *data, GError **error);

enum { TM_TILE_BYTES = 16 << 20 };

/* The tensor has at least two axes longer than 1. Uses two buffers of at most `tile_bytes`. */
bool tm_transpose(const TmTensor *tensor, size_t tile_bytes, TmRunSink *sink, void *data, GError **error);
