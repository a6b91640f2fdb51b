/* Numbers in big-endian order. */
#pragma once

#include "tensor/encoding.h"

TmEncoding *tm_encoding_swapped(TmEncoding *inner);
