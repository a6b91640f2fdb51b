/* A float32 tensor times a factor, or one factor for each index of its first axis. */
#pragma once

#include "tensor/encoding.h"

/* Both tensors are copied, but their encodings must outlive it. Neither is empty. */
TmEncoding *tm_encoding_multiplied(const TmTensor *values, const TmTensor *factors);
