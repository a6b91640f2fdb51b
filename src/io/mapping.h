/* Private mappings of a source, for a caller to keep. Writing to one changes only its own memory. */
#pragma once

#include "io/file.h"
#include "io/progress.h"

/* Fails with ENOTSUP where the range is better read: it is small, or mappings are scarce or refused. It meets
 * the checksums as a read would, and reports progress only while no other thread works. */
void *tm_range_map(TmRange range, TmProgress *progress, GError **error);

/* Takes what that gave, and the size of the range. It needs nothing else to be alive. */
void tm_range_unmap(void *data, size_t size);
