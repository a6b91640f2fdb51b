/* Writing one canonical SafeTensors file. */
#pragma once

#include "output/item.h"

/* Writes `items` (of TmItem *, which it reorders) into the empty file `fd`. Does not sync it. */
bool tm_archive_write(int fd, GPtrArray *items, GTree *metadata, TmProgress *progress, GError **error);
