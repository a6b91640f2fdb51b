/* The types of DLPack, by which array libraries hand each other their memory. */
#pragma once

#include "format/dtype.h"

/* The four bytes of its DLDataType: code, bits, and two for the lanes. 0 if it has no such type. */
uint32_t tm_dlpack_of(const TmDtype *type);

/* The reverse, or NULL. */
const TmDtype *tm_dlpack_type(uint32_t dlpack);
