#include "format/safetensors/index.h"

#include "format/error.h"
#include "format/json.h"
#include "format/safetensors/header.h"
#include "format/text.h"

#include <string.h>

static void walk_weight_map(TmJson *json, TmIndexVisit *visit, void *data)
{
    g_autoptr(GString) tensor = g_string_new(NULL);
    g_autoptr(GString) shard = g_string_new(NULL);
    tm_json_open(json, '{');
    for (unsigned count = 0; tm_json_member(json, tensor) && tm_json_string(json, shard); count++) {
        if (count == TM_MAX_TENSORS)
            tm_json_refuse(json, TM_TOO_MANY_TENSORS);
        else
            visit(tensor->str, shard->str, data);
    }
}

void tm_index_fields_clear(TmIndexFields *fields)
{
    if (fields->metadata) {
        g_string_free(fields->metadata, TRUE);
        g_string_free(fields->others, TRUE);
    }
    *fields = (TmIndexFields){0};
}

static void copy_member(TmJson *json, const char *indent, const char *key, GString *out)
{
    tm_json_peek(json);
    const char *start = json->at;
    if (!tm_json_skip(json))
        return;
    tm_json_quote(g_string_append(out, indent), key);
    g_string_append(g_string_append_len(g_string_append(out, ": "), start, json->at - start), ",");
}

static void keep_field(TmJson *json, GString *key, TmIndexFields *fields)
{
    if (strcmp(key->str, "metadata") != 0) {
        copy_member(json, "\n  ", key->str, fields->others);
        return;
    }
    if (tm_json_peek(json) != '{') {
        tm_json_skip(json);
        return;
    }
    for (tm_json_open(json, '{'); tm_json_member(json, key);) {
        bool parameters = strcmp(key->str, "total_parameters") == 0;
        fields->counts_parameters |= parameters;
        if (parameters || strcmp(key->str, "total_size") == 0)
            tm_json_skip(json);
        else
            copy_member(json, "\n    ", key->str, fields->metadata);
    }
}

bool tm_index_walk(GBytes *text, TmIndexVisit *visit, void *data, TmIndexFields *fields, GError **error)
{
    TmJson json = tm_json_begin(g_bytes_get_data(text, NULL), g_bytes_get_size(text));
    g_autoptr(GString) key = g_string_new(NULL);
    bool found = false;
    if (fields)
        *fields = (TmIndexFields){g_string_new(NULL), g_string_new(NULL), false};
    tm_json_open(&json, '{');
    while (tm_json_member(&json, key)) {
        if (strcmp(key->str, "weight_map") != 0) {
            if (fields)
                keep_field(&json, key, fields);
            else
                tm_json_skip(&json);
        } else if (found) {
            tm_json_refuse(&json, "weight_map is given twice");
        } else {
            walk_weight_map(&json, visit, data);
            found = true;
        }
    }
    if (!tm_json_finish(&json, error))
        return tm_fail_prefix(error, "cannot read the index: ");
    return found ||
           tm_fail(error, EINVAL, "not a checkpoint: it is JSON, but has no weight_map as an index has");
}

static void collect_shard(const char *tensor, const char *shard, void *shards)
{
    (void)tensor;
    if (g_hash_table_size(shards) <= TM_MAX_SHARDS && !g_hash_table_contains(shards, shard))
        g_hash_table_add(shards, g_strdup(shard));
}

GPtrArray *tm_index_shards(GBytes *text, GError **error)
{
    g_autoptr(GHashTable) found = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (!tm_index_walk(text, collect_shard, found, NULL, error))
        return NULL;
    if (g_hash_table_size(found) > TM_MAX_SHARDS) {
        tm_set_error(error, EFBIG, "over the limit of 100,000 shards");
        return NULL;
    }
    g_autoptr(GPtrArray) shards = g_ptr_array_new_with_free_func(g_free);
    GHashTableIter iter;
    gpointer shard = NULL;
    for (g_hash_table_iter_init(&iter, found); g_hash_table_iter_next(&iter, &shard, NULL);) {
        if (!tm_path_stays_inside(shard)) {
            tm_set_error(error, EINVAL, "the shard path '%.200s' leaves the folder", (char *)shard);
            return NULL;
        }
        g_ptr_array_add(shards, g_strdup(shard));
    }
    g_ptr_array_sort(shards, tm_compare_natural_indirect);
    return g_steal_pointer(&shards);
}

GString *tm_index_begin(const TmIndexFields *fields, uint64_t total_size, uint64_t parameters)
{
    GString *index = g_string_new("{\n  \"metadata\": {");
    g_string_append(index, fields->metadata ? fields->metadata->str : "");
    if (fields->counts_parameters)
        g_string_append_printf(index, "\n    \"total_parameters\": %" G_GUINT64_FORMAT ",", parameters);
    g_string_append_printf(index, "\n    \"total_size\": %" G_GUINT64_FORMAT "\n  },", total_size);
    g_string_append(index, fields->others ? fields->others->str : "");
    return g_string_append(index, "\n  \"weight_map\": {");
}

void tm_index_add(GString *index, const char *tensor, const char *shard)
{
    g_string_append(index, index->str[index->len - 1] == '{' ? "\n    " : ",\n    ");
    tm_json_quote(index, tensor);
    g_string_append(index, ": ");
    tm_json_quote(index, shard);
}

void tm_index_finish(GString *index)
{
    g_string_append(index, "\n  }\n}\n");
}
