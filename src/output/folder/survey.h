/* The checkpoints' files that an output holds now. */
#pragma once

#include "io/io.h"

/* The stamp of a file, through links; 0 if there is none. */
bool tm_stamp_path(const char *path, uint64_t *stamp, GError **error);

/* The paths of all shards and indexes, as far below the folder as sources are looked for. None if it is no
 * folder. */
GPtrArray *tm_folder_checkpoint_files(const char *folder, GError **error);

/* Sums their stamps, but for the paths in `except` (or NULL). */
bool tm_folder_stamp(const char *folder, GHashTable *except, uint64_t *stamp, GError **error);
