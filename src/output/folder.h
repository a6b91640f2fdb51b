/* Preparing a model folder: the shards that changed, the index, and the source's small files. */
#pragma once

#include "output/output.h"

TmFolder *tm_folder_new(uint64_t max_shard_size);
void tm_folder_free(TmFolder *folder);

bool tm_folder_follow(TmOutput *output, const TmCheckpoint *source, bool in_place, GError **error);

/* `items` is an array of TmItem *, in the order of their names. */
bool tm_folder_prepare(TmOutput *output, const GPtrArray *items, GTree *metadata, TmProgress *progress,
                       uint64_t *stamp, GError **error);

/* What was prepared is now what the output holds. */
void tm_folder_installed(TmFolder *folder);

/* The names of the shards and the index that it holds. */
GList *tm_folder_files(const TmFolder *folder);

/* Sums the stamps of a folder's archives and indexes, but for the names in `except` (or NULL). */
bool tm_folder_stamp(const char *path, GHashTable *except, uint64_t *stamp, GError **error);
