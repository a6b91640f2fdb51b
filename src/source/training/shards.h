/* A distributed checkpoint in its SafeTensors form: each shard's metadata says where its tensors belong. */
#pragma once

#include "source/checkpoint.h"

/* Makes tiles of the tensors from `first` on, if their shards are such. Nothing states the shape of a whole,
 * which is therefore the least that holds its tiles. */
bool tm_shards_place(TmCheckpoint *checkpoint, guint first, GError **error);

/* Removes what is true only of one such shard. Returns whether there was any. */
bool tm_shards_forget(GTree *metadata);
