/* A work folder of version 1 may hold the model folder itself, in the middle of an exchange. */
#pragma once

#include "output/state.h"

/* Finishes that exchange, if there is one. `next` is the folder of new files. */
bool tm_swap_v1_settle(const TmOutput *output, const char *next, GError **error);
