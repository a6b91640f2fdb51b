#include "source/training/shards.h"

#include "format/json.h"
#include "tensor/encodings/tiled.h"

#include <string.h>

#define PLACES "DCP_SHARDING_INFO"

static GArray *read_offsets(TmJson *json)
{
    GArray *offsets = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_autoptr(GString) key = g_string_new(NULL);
    for (tm_json_open(json, '{'); tm_json_member(json, key);) {
        if (strcmp(key->str, "saved_offsets") != 0) {
            tm_json_refuse(json, "a field is not saved_offsets");
            continue;
        }
        uint64_t offset = 0;
        for (tm_json_open(json, '['); tm_json_element(json) && tm_json_uint(json, &offset);)
            g_array_append_val(offsets, offset);
    }
    return offsets;
}

/* From names to arrays of offsets. */
static GHashTable *read_places(const TmShard *shard, GError **error)
{
    g_autoptr(GHashTable) places =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref);
    const char *text = g_tree_lookup(shard->metadata, PLACES);
    TmJson json = tm_json_begin(text ? text : "{}", strlen(text ? text : "{}"));
    g_autoptr(GString) name = g_string_new(NULL);
    for (tm_json_open(&json, '{'); tm_json_member(&json, name);)
        g_hash_table_insert(places, g_strdup(name->str), read_offsets(&json));
    if (tm_json_finish(&json, error))
        return g_steal_pointer(&places);
    g_prefix_error(error, "%s: " PLACES ": ", tm_file_path(shard->file));
    return NULL;
}

/* `wholes` leads from names to arrays of dimensions. */
static bool extend(GHashTable *wholes, const TmTensor *tensor, const GArray *offsets, GError **error)
{
    if (!g_hash_table_contains(wholes, tensor->name))
        g_hash_table_insert(wholes, (char *)tensor->name,
                            g_array_set_size(g_array_new(TRUE, TRUE, sizeof(uint64_t)), tensor->rank));
    GArray *whole = g_hash_table_lookup(wholes, tensor->name);
    bool ok = offsets && offsets->len == tensor->rank && whole->len == tensor->rank;
    for (uint32_t axis = 0; ok && axis < tensor->rank; axis++) {
        uint64_t end = 0;
        ok = !__builtin_add_overflow(g_array_index(offsets, uint64_t, axis), tensor->shape[axis], &end);
        g_array_index(whole, uint64_t, axis) = MAX(g_array_index(whole, uint64_t, axis), end);
    }
    return ok || tm_fail(error, EINVAL, "%s: tensor '%.200s': " PLACES " has no offsets that fit it",
                         tm_file_path(tensor->file), tensor->name);
}

/* The first round finds the wholes, and the second places the tiles. */
static bool go_round(TmCheckpoint *checkpoint, guint first, GHashTable *wholes, bool placing, GError **error)
{
    g_autoptr(GHashTable) places = NULL;
    for (guint i = first; i < checkpoint->tensors->len; i++) {
        TmTensor *tensor = &g_array_index(checkpoint->tensors, TmTensor, i);
        if (tm_tile_place_of(tensor))
            continue;
        if (!places || tensor->file != tensor[-1].file) {
            g_clear_pointer(&places, g_hash_table_unref);
            if (!(places = read_places(tm_checkpoint_shard_of(checkpoint, tensor), error)))
                return false;
        }
        const GArray *offsets = g_hash_table_lookup(places, tensor->name);
        if (!extend(wholes, tensor, offsets, error))
            return false;
        const GArray *whole = g_hash_table_lookup(wholes, tensor->name);
        if (placing)
            tm_tile_place(
                tensor, (TmPlace){(const uint64_t *)whole->data, .offsets = (const uint64_t *)offsets->data});
    }
    return true;
}

bool tm_shards_place(TmCheckpoint *checkpoint, guint first, GError **error)
{
    g_autoptr(GHashTable) wholes =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_array_unref);
    return go_round(checkpoint, first, wholes, false, error) &&
           go_round(checkpoint, first, wholes, true, error);
}

bool tm_shards_forget(GTree *metadata)
{
    g_tree_remove(metadata, "DCP_VERSION");
    return g_tree_remove(metadata, PLACES);
}
