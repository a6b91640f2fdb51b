/* Opening what the user named: files, indexes and folders. */
#pragma once

#include "source/checkpoint.h"

/* `sources` ends in NULL, and may be empty. */
TmCheckpoint *tm_checkpoint_open(const char *const *sources, TmOpening how, GError **error);

/* The same, but in a folder it overlooks `output`. */
TmCheckpoint *tm_checkpoint_open_except(const char *const *sources, TmOpening how, const char *output,
                                        GError **error);

/* Fails if a glob of `how` matches no key of its metadata, or its key to unwrap no tensor. */
bool tm_checkpoint_check_keys(const TmCheckpoint *checkpoint, TmOpening how, GError **error);

/* Samples every shard thoroughly, and gives a hash of them all. Opening takes only light samples. */
bool tm_checkpoint_sample(TmCheckpoint *checkpoint, uint64_t *sample, GError **error);
