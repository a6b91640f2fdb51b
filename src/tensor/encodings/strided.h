/* Elements at any distance along each axis, or groups of them for types of less than a byte. */
#pragma once

#include "tensor/encoding.h"

/* `strides` counts elements, for each axis of the tensor. They must stay within `inner`. */
TmEncoding *tm_encoding_strided(const TmTensor *tensor, const uint64_t *strides, TmEncoding *inner);

/* The strides with which the first axis is the fastest. */
TmEncoding *tm_encoding_fortran(const TmTensor *tensor, TmEncoding *inner);
