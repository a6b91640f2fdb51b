#include "format/metadata.h"

#include "format/error.h"
#include "format/text.h"

#include <string.h>

enum { MAX_KEYS = 1000000 };

static int compare_keys(gconstpointer a, gconstpointer b, gpointer unused)
{
    (void)unused;
    return tm_compare_bytes(a, b);
}

GTree *tm_metadata_new(void)
{
    return g_tree_new_full(compare_keys, NULL, g_free, g_free);
}

/* Leaves in `key` the key of a value that it could not read, or nothing. */
static bool read_object(TmJson *json, GTree *metadata, bool any_value, GString *key)
{
    g_autoptr(GString) value = g_string_new(NULL);
    bool coerced = false;
    tm_json_open(json, '{');
    for (unsigned count = 0; tm_json_member(json, key); count++) {
        char first = tm_json_peek(json);
        const char *start = json->at;
        if (count == MAX_KEYS) {
            tm_json_refuse(json, "the metadata is over the limit of 1,000,000 keys");
        } else if (first == '"') {
            tm_json_string(json, value);
        } else if (!any_value && (first == '{' || first == '[' || first == 'n')) {
            tm_json_refuse(json, "a metadata value must be a string, a number or a boolean");
        } else if (tm_json_skip(json)) {
            g_string_append_len(g_string_truncate(value, 0), start, json->at - start);
            coerced = true;
        }
        if (json->problem)
            return coerced;
        g_tree_replace(metadata, g_strdup(key->str), g_strdup(value->str));
    }
    g_string_truncate(key, 0);
    return coerced;
}

bool tm_metadata_read(TmJson *json, GTree *metadata)
{
    g_autoptr(GString) key = g_string_new(NULL);
    return read_object(json, metadata, true, key);
}

GTree *tm_metadata_parse(GBytes *file, GError **error)
{
    g_autoptr(GBytes) text = tm_json_decode(file, error);
    if (!text)
        return NULL;
    g_autoptr(GTree) metadata = tm_metadata_new();
    TmJson json = tm_json_begin(g_bytes_get_data(text, NULL), g_bytes_get_size(text));
    g_autoptr(GString) key = g_string_new(NULL);
    read_object(&json, metadata, false, key);
    if (tm_json_finish(&json, error))
        return g_steal_pointer(&metadata);
    if (key->len)
        g_prefix_error(error, "the value of '%.200s': ", key->str);
    return NULL;
}

static void append_members(GString *out, GTree *metadata, const char *indent, const char *colon)
{
    const char *comma = "";
    TM_METADATA_FOREACH (entry, metadata) {
        g_string_append(g_string_append(out, comma), indent);
        tm_json_quote(out, g_tree_node_key(entry));
        g_string_append(out, colon);
        tm_json_quote(out, g_tree_node_value(entry));
        comma = ",";
    }
}

void tm_metadata_append_compact(GString *out, GTree *metadata)
{
    g_string_append_c(out, '{');
    append_members(out, metadata, "", ":");
    g_string_append_c(out, '}');
}

GBytes *tm_metadata_format(GTree *metadata)
{
    GString *out = g_string_new("{");
    append_members(out, metadata, "\n  ", ": ");
    return g_string_free_to_bytes(g_string_append(out, "\n}\n"));
}

bool tm_metadata_equal(GTree *a, GTree *b)
{
    TM_METADATA_FOREACH (entry, a)
        if (g_strcmp0(g_tree_node_value(entry), g_tree_lookup(b, g_tree_node_key(entry))) != 0)
            return false;
    return g_tree_nnodes(a) == g_tree_nnodes(b);
}

const char *tm_metadata_merge(GTree *into, GTree *from)
{
    const char *conflict = NULL;
    TM_METADATA_FOREACH (entry, from) {
        const char *key = g_tree_node_key(entry);
        const char *held = g_tree_lookup(into, key);
        if (!held)
            g_tree_insert(into, g_strdup(key), g_strdup(g_tree_node_value(entry)));
        else if (strcmp(held, g_tree_node_value(entry)) != 0)
            conflict = key;
    }
    return conflict;
}
