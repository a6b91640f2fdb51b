/* The names and types that tell of quantization, whatever the scheme. */
#pragma once

#include "format/tensor.h"

/* What follows the last dot, or the last slash. */
const char *tm_last_name(const char *name);

/* Whether only a quantized model has such a tensor. */
bool tm_is_quantized_part(const TmTensor *tensor);

/* Whether it serves only to quantize activations, and so is of no use beside plain weights. */
bool tm_is_activation_part(const TmTensor *tensor);

/* Whether its type and rank are those of codes: a matrix of narrow floats, or of integers that are no mask or
 * table. */
bool tm_may_be_codes(const TmTensor *tensor);

/* Whether it is of the one type of GGUF whose blocks do not hold all its scales. */
bool tm_is_nvfp4_blocks(const TmTensor *tensor);
