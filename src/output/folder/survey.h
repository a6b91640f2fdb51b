/* The checkpoints' files that a model folder holds now. */
#pragma once

#include "io/io.h"

/* The paths of all shards and indexes, as far below the folder as sources are looked for. None if it is no
 * folder. */
GPtrArray *tm_folder_checkpoint_files(const char *folder, GError **error);

/* Sums their stamps, but for the paths in `except` (or NULL). Work folders of version 1 overlooked *.sft and
 * subfolders. */
bool tm_folder_stamp(const char *folder, GHashTable *except, bool as_v1, uint64_t *stamp, GError **error);
