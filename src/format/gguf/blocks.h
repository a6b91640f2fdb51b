/* GGUF's tensor types, and the float32 values of its blocks. */
#pragma once

#include "format/dtype.h"
#include "format/numbers/vector.h"

#include <stddef.h>
#include <stdint.h>

enum { TM_MAX_BLOCK = 256 };

typedef struct {
    const TmDtype *plain; /* or else it is made of blocks: */
    const char *name;
    unsigned elements;
    unsigned bytes;
    void (*decode)(const uint8_t *blocks, TmLooseFloat *out, size_t count); /* NULL if we cannot */
} TmGgufType;

/* NULL for an id that is retired, or newer than we are. */
const TmGgufType *tm_gguf_type(uint64_t id);
