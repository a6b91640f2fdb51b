/* Bringing sources together as one set of tensors. */
#pragma once

#include "source/checkpoint.h"

/* Fills a new checkpoint, but for its index of names. In a folder it overlooks `output` unless that is NULL.
 */
bool tm_sources_add(TmCheckpoint *checkpoint, const char *const *sources, TmOpening how, const char *output,
                    GError **error);
