#include "source/training/level.h"

#include <string.h>

const char *const tm_inner_wrappers[] = {"_orig_mod.", "_fsdp_wrapped_module.",
                                         "_checkpoint_wrapped_module."};

void tm_level_clear(TmLevel *level)
{
    g_hash_table_unref(level->weighty);
    g_ptr_array_unref(level->keys);
}

TmLevel tm_level_of(const GPtrArray *names, const char *prefix, char separator)
{
    TmLevel level = {g_ptr_array_new_with_free_func(g_free),
                     .weighty = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < names->len; i++) {
        if (!g_str_has_prefix(names->pdata[i], prefix))
            continue;
        const char *rest = (const char *)names->pdata[i] + strlen(prefix);
        const char *end = strchr(rest, separator);
        g_autofree char *key = end ? g_strndup(rest, (gsize)(end - rest)) : NULL;
        level.bare += !end;
        bool weight = g_str_has_suffix(rest, ".weight");
        level.bare_weights |= !end && weight;
        if (key && weight)
            g_hash_table_add(level.weighty, g_strdup(key));
        if (key && !g_hash_table_contains(seen, key)) {
            g_hash_table_add(seen, key);
            g_ptr_array_add(level.keys, g_steal_pointer(&key));
        }
    }
    return level;
}

const char *tm_level_only_key(const TmLevel *level)
{
    return level->keys->len == 1 && !level->bare ? level->keys->pdata[0] : NULL;
}

GPtrArray *tm_keys_matching(const GPtrArray *keys, const char *pattern)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW | G_REGEX_CASELESS, 0, NULL);
    GPtrArray *chosen = g_ptr_array_new();
    for (guint i = 0; i < keys->len; i++)
        if (g_regex_match(regex, keys->pdata[i], 0, NULL))
            g_ptr_array_add(chosen, keys->pdata[i]);
    return chosen;
}

bool tm_key_is_wrapper(const char *key)
{
    for (size_t i = 0; i < G_N_ELEMENTS(tm_inner_wrappers); i++)
        if (g_str_has_prefix(tm_inner_wrappers[i], key) && strlen(key) + 1 == strlen(tm_inner_wrappers[i]))
            return true;
    return strcmp(key, "module") == 0;
}
