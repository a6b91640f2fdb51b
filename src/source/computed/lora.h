/* --lora: merging adapters into a checkpoint, each into the result of those before it. */
#pragma once

#include "source/checkpoint.h"

/* `adapters` are the opened ones of `computing`, in its order. */
bool tm_lora(TmCheckpoint *checkpoint, TmCheckpoint *const *adapters, const TmComputing *computing,
             GError **error);
