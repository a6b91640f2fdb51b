/* Which drafts get a place in a pile: those that begin with the header of an array that needs no decoding. */
#pragma once

#include "vfs/core.h"

/* If this write completes such a header, it gives that, and the size of the payload. Else NULL. */
GBytes *tm_place_header(const TmVfs *vfs, const TmNode *node, const char *data, size_t size, uint64_t offset,
                        uint64_t *length);
