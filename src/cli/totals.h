/* The end of a listing: the sums by type, and in JSON the metadata. */
#pragma once

#include "command/console.h"
#include "source/checkpoint.h"

/* `width` is that of the column of types. */
void tm_print_totals(TmConsole *console, const GPtrArray *tensors, int width);

/* Closes an array, and then the object. */
void tm_print_json_end(TmConsole *console, const TmCheckpoint *checkpoint, const GPtrArray *tensors);
