/* The bytes of a deflated stream. */
#pragma once

#include "io/inflate.h"
#include "tensor/encoding.h"

/* Those from `start` on. `scattered` says that they will not be read in order. It takes a reference. */
TmEncoding *tm_encoding_inflated(TmInflater *inflater, uint64_t start, bool scattered);
