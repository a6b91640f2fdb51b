/* --dequantize: each quantized weight and its scales become one float32 tensor. docs/quantized.md has the
 * schemes. */
#pragma once

#include "source/checkpoint.h"

/* Fails, naming the tensor, if anything quantized would remain. The checkpoint is then fit only to be freed.
 */
bool tm_dequantize(TmCheckpoint *checkpoint, GError **error);

/* Whether it would have something to do, going by names and types. */
bool tm_looks_quantized(const TmCheckpoint *checkpoint);
