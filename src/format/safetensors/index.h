/* The index of a sharded checkpoint: {"metadata": {...}, "weight_map": {tensor: shard}}. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum { TM_MAX_INDEX = 256 << 20, TM_MAX_SHARDS = 100000 };

/* What an index holds besides the weight map and its totals, as members ready to be written again. */
typedef struct {
    GString *metadata;
    GString *others;
    bool counts_parameters;
} TmIndexFields;

void tm_index_fields_clear(TmIndexFields *fields);

typedef void TmIndexVisit(const char *tensor, const char *shard, void *data);

/* Visits each entry of the weight map. `text` has been through tm_json_decode. `fields` may be NULL. */
bool tm_index_walk(GBytes *text, TmIndexVisit *visit, void *data, TmIndexFields *fields, GError **error);

/* The distinct shard paths in natural order. A path that leaves the folder is an error. */
GPtrArray *tm_index_shards(GBytes *text, GError **error);

/* Build an index as transformers writes it. Add tensors in the order of their names. */
GString *tm_index_begin(const TmIndexFields *fields, uint64_t total_size, uint64_t parameters);
void tm_index_add(GString *index, const char *tensor, const char *shard);
void tm_index_finish(GString *index);
