/* Which tensor goes into which shard of a model folder, and what the files are called. */
#pragma once

#include "output/item.h"
#include "source/checkpoint.h"

typedef struct {
    char *name;
    GPtrArray *items; /* of TmItem *, in the order of their names */
} TmNewShard;

typedef struct {
    uint64_t max_shard_size; /* 0: the source's shards, or else one file */
    const TmCheckpoint *source;
    char *stem;  /* "model" */
    char *index; /* "model.safetensors.index.json" */
} TmLayout;

/* Takes the names from the source, unless it is a lone file whose name no loader looks for. */
void tm_layout_follow(TmLayout *layout, const TmCheckpoint *source, bool in_place);
void tm_layout_clear(TmLayout *layout);

/* Splits `items` (of TmItem *, in the order of their names) into at least one TmNewShard. */
GPtrArray *tm_layout_split(const TmLayout *layout, const GPtrArray *items);

/* The text of the index; NULL for a lone STEM.safetensors, which has none. */
GString *tm_layout_index(const TmLayout *layout, const GPtrArray *shards, const GPtrArray *items);

/* Whether a loader would start from a file of this name: the index, or the lone STEM.safetensors. */
bool tm_layout_leads(const TmLayout *layout, const char *name);

/* Whether a file name is one that this layout could have given to a shard or an index. */
bool tm_layout_owns(const TmLayout *layout, const char *name);
