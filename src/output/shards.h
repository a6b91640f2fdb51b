/* Which tensor of a component goes into which shard, and what its files are called. */
#pragma once

#include "output/append.h"
#include "source/checkpoint.h"

/* The names that loaders look for, as paths below the model's root. */
typedef struct {
    char *stem;  /* "unet/model" */
    char *lone;  /* "unet/model.safetensors" */
    char *index; /* "unet/model.safetensors.index.json" */
} TmShardNames;

/* Takes them from the component. Unless `own`, a lone file whose name no loader looks for becomes "model". */
TmShardNames tm_shard_names(const TmComponent *component, bool own);
void tm_shard_names_clear(TmShardNames *names);

/* Whether a loader would start from this path: the index, or the lone file. */
bool tm_shard_names_lead(const TmShardNames *names, const char *path);

/* Whether it is that, or could be a shard under these names. */
bool tm_shard_names_cover(const TmShardNames *names, const char *path);

typedef struct {
    char *path;
    GPtrArray *items;    /* of TmItem *, in the order of their names */
    const TmShard *kept; /* the source's shard that it continues, or NULL */
    TmAppending appending;
} TmNewShard;

/* Both split `items` (of TmItem *, in the order of their names) into at least one TmNewShard. */
GPtrArray *tm_shards_by_size(const TmShardNames *names, const GPtrArray *items, uint64_t limit);
GPtrArray *tm_shards_as_source(const TmShardNames *names, const GPtrArray *items, const TmCheckpoint *source,
                               const TmComponent *component);

/* Likewise, with a shard for each run, and then the rest by size. */
GPtrArray *tm_shards_as_piled(const TmShardNames *names, const TmPileRuns *runs, uint64_t limit);
