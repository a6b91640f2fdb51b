/* The quick paths of format/numbers/convert.h: between float32 and F16 or BF16. */
#pragma once

#include "format/dtype.h"

#include <stdint.h>

void tm_widen_halves(const TmDtype *type, const void *in, void *out, size_t count);

/* Returns the overflows. `count` is below 2^32. */
uint32_t tm_narrow_halves(const TmDtype *type, const void *in, void *out, size_t count);
