/* ls --summary: a model on one screen. */
#pragma once

#include "command/console.h"
#include "source/checkpoint.h"

/* `tensors` are in natural order. */
bool tm_print_summary(TmConsole *console, const TmCheckpoint *checkpoint, const GPtrArray *tensors, bool json,
                      GError **error);
