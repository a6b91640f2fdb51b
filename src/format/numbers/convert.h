/* Arithmetic on runs of little-endian elements. Buffers need no alignment and must not overlap.
 * A run of F4 starts on a byte, low nibble first. */
#pragma once

#include "format/dtype.h"
#include "format/numbers/vector.h"

/* To float32, exactly and keeping NaN payloads. For floats of at most 16 bits. */
void tm_widen(const TmDtype *type, const void *in, void *out, size_t count);

/* The same for floats of at most 32 bits. Gives `in` itself if that is float32, and else `room`. */
const TmLooseFloat *tm_as_singles(const TmDtype *type, const void *in, float *room, size_t count);

/* From one float type to another, rounding to nearest even. Returns how many values had no
 * place in the new type and became infinity, NaN or (F4) the largest value. */
uint64_t tm_convert(const TmDtype *from, const void *in, const TmDtype *to, void *out, size_t count);

/* Whether narrowing these float32 values to `type` and widening them gives the same bits. */
bool tm_narrows_exactly(const TmDtype *type, const void *in, size_t count);

/* To doubles, for any kind but opaque. A complex element gives two. */
void tm_decode(const TmDtype *type, const void *in, double *out, size_t count);

/* Reverses the byte order of each number, in place. */
void tm_swap_bytes(const TmDtype *type, void *data, size_t count);
