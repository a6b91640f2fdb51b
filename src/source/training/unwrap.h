/* --unwrap: taking a model out of what a trainer has saved around it. */
#pragma once

#include "source/checkpoint.h"

/* What one source has added to a component, before that gets its prefix. */
typedef struct {
    TmCheckpoint *checkpoint;
    TmComponent *component;
    const char *path;
    guint first_tensor;
    guint first_shard;
    GArray *refusals;
    GTree *metadata;
    bool lightning;
} TmLoaded;

/* Does what `how` asks or implies. A KEY that it lacks leaves it as it is. */
bool tm_unwrap(const TmLoaded *loaded, TmOpening how, GError **error);

/* Fails if no source has had the KEY. */
bool tm_unwrap_check(const TmCheckpoint *checkpoint, TmOpening how, GError **error);

/* Fails if a model folder is to be made of several checkpoints of a training run. */
bool tm_unwrap_check_single(const TmCheckpoint *checkpoint, TmOpening how, GError **error);
