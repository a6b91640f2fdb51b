/* Numbers that stand for their negatives or their conjugates. */
#pragma once

#include "tensor/encoding.h"

/* For integers, and floats of at least 16 bits. `conjugate` is for complex numbers. */
TmEncoding *tm_encoding_negated(bool negative, bool conjugate, TmEncoding *inner);
