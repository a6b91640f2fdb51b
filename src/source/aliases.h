/* safetensors and huggingface_hub store tied weights once, and note each other name in the metadata as
 * DROPPED: KEPT. Such an *alias* follows renames. */
#pragma once

#include "source/checkpoint.h"

/* Whether this pair of a component's metadata is one. Gives the tensor that was kept. */
const TmTensor *tm_alias_target(const TmCheckpoint *checkpoint, const TmComponent *component, const char *key,
                                const char *value);

/* A copy of the metadata in which each alias has the name that --rename gave it, and points to the name that
 * `names` has for its TmTensor, if any. */
GTree *tm_aliases_follow(const TmCheckpoint *checkpoint, const TmComponent *component, GTree *metadata,
                         GHashTable *names);
