/* Reading values in Fortran order as runs in C order, in bounded memory. */
#pragma once

#include "tensor/encoding.h"

enum { TM_TILE_BYTES = 16 << 20 };

/* A scan of the elements that `stored` gives. The tensor has at least two axes longer than 1. Uses
 * two buffers of at most `tile_bytes`. */
bool tm_transpose(const TmEncoding *stored, const TmReading *reading, size_t tile_bytes, TmRunSink *sink,
                  void *data, GError **error);
