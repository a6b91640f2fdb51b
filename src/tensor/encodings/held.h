/* Bytes in memory, for the few values that no range of a file holds as they are. */
#pragma once

#include "tensor/encoding.h"

/* It takes a reference. */
TmEncoding *tm_encoding_held(GBytes *bytes);
