/* From the 'descr' and 'shape' of a .npy header to a storable tensor. */
#pragma once

#include "format/npy/literal.h"
#include "format/npy/npy.h"

/* Fills in the type, byte order, shape and size. Says why if SafeTensors has no such type. */
bool tm_descr_read(const TmLiteral *descr, const uint64_t *shape, size_t rank, TmNpy *npy, GError **error);
