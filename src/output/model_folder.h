/* Preparing a model folder: the shards that changed, the index, and the source's small files. */
#pragma once

#include "output/item.h"
#include "output/target.h"
#include "source/checkpoint.h"

typedef struct TmModelFolder TmModelFolder;

TmModelFolder *tm_model_folder_new(const TmTarget *target, uint64_t max_shard_size);
void tm_model_folder_free(TmModelFolder *folder);

bool tm_model_folder_follow(TmModelFolder *folder, const TmCheckpoint *source, bool in_place, GError **error);

/* `items` is an array of TmItem *, in the order of their names. `again`: we have published it before. */
bool tm_model_folder_prepare(TmModelFolder *folder, const GPtrArray *items, GTree *metadata, bool again,
                             TmProgress *progress, uint64_t *stamp, GError **error);

/* Claims the files there that a publish could replace. */
bool tm_model_folder_claim(TmModelFolder *folder, GError **error);

/* As tm_output_install. */
bool tm_model_folder_install(TmModelFolder *folder, bool *installed, GError **error);

/* Sums the stamps of a folder's shards and indexes, but for the names in `except` (or NULL). Work folders
 * of version 1 overlooked *.sft. */
bool tm_model_folder_stamp(const char *path, GHashTable *except, bool as_v1, uint64_t *stamp, GError **error);
