/* Private mappings of a source, for a caller to keep. Writing to one changes only its own memory. */
#pragma once

#include "io/file.h"
#include "io/progress.h"

typedef struct {
    char *data; /* of the range */
    void *all;
    size_t length;
} TmMapping;

/* Leaves it empty where the range is better read: it is small, or mappings are scarce or refused. It meets
 * the checksums as a read would, and reports progress only while no other thread works. */
bool tm_range_map(TmRange range, TmMapping *mapping, TmProgress *progress, GError **error);

/* It needs nothing else to be alive. */
void tm_mapping_clear(TmMapping *mapping);
