#include "source/training/wrapping.h"

#include "format/text.h"
#include "source/training/level.h"

#include <string.h>

#define USUAL \
    "^((model|module|net|network)(_state(_dict)?|_weights)?|state_dict|params|weights|current_model_state)$"

static char *list_keys(const char *prefix, const GPtrArray *keys)
{
    g_autoptr(GPtrArray) whole = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < keys->len; i++)
        g_ptr_array_add(whole, g_strdup_printf("%.200s%.100s", prefix, (char *)keys->pdata[i]));
    return tm_list_text_up_to(whole, TM_SHOWN_KEYS);
}

char *tm_wrapping_keys(const GPtrArray *names)
{
    g_auto(TmLevel) dicts = tm_level_of(names, "", '/');
    g_auto(TmLevel) modules = tm_level_of(names, "", '.');
    return list_keys("", dicts.keys->len ? dicts.keys : modules.keys);
}

/* `all` is the key that would take all of them, or NULL. */
static bool offer(const char *prefix, const GPtrArray *keys, const char *all, GError **error)
{
    g_autofree char *list = list_keys(prefix, keys);
    return tm_fail(error, EINVAL,
                   "there is a choice of weights: %s; take one with --unwrap KEY, or all with --unwrap %s",
                   list, all ? all : "none");
}

/* The usual keys and those of averaged weights; if none is usual, any that has weights too. */
static GPtrArray *candidates_of(const TmLevel *level)
{
    g_autoptr(GPtrArray) usual = tm_keys_matching(level->keys, USUAL);
    g_autoptr(GPtrArray) named = tm_keys_matching(level->keys, USUAL "|" TM_EMA_KEY);
    GPtrArray *all = g_ptr_array_new();
    for (guint i = 0, next = 0; i < level->keys->len; i++) {
        char *key = level->keys->pdata[i];
        bool is_named = next < named->len && named->pdata[next] == key;
        next += is_named;
        if (is_named || (!usual->len && !strchr(key, '.') && g_hash_table_contains(level->weighty, key)))
            g_ptr_array_add(all, key);
    }
    return all;
}

static bool enter_dicts(TmWrapped wrapped, TmWrapping *wrapping, GError **error)
{
    GString *prefix = wrapping->prefix;
    gsize sure = 0;
    for (int depth = 0; depth < TM_MAX_WRAPPERS; depth++) {
        g_auto(TmLevel) level = tm_level_of(wrapped.names, prefix->str, '/');
        g_autoptr(GPtrArray) candidates = candidates_of(&level);
        if (level.bare_weights && depth > 0) {
            sure = prefix->len;
            break;
        }
        if (level.bare_weights)
            g_ptr_array_insert(candidates, 0, TM_TOP_KEY);
        if (candidates->len > 1)
            return offer(prefix->str, candidates, NULL, error);
        wrapping->flat = level.bare_weights;
        /* A lone dict of any name, such as app, may have one of those in it. */
        if (level.bare_weights || (!candidates->len && level.keys->len != 1))
            break;
        g_string_append_printf(prefix, "%s/", (char *)(candidates->len ? candidates : level.keys)->pdata[0]);
        sure = candidates->len ? prefix->len : sure;
    }
    g_string_truncate(prefix, sure);
    return true;
}

/* A dict within the model, such as a layer's extra state, has a dot in its name. */
static bool is_behind(TmWrapping wrapping, const char *name)
{
    return !g_str_has_prefix(name, wrapping.prefix->str) ||
           (wrapping.flat && name[strcspn(name, "./")] == '/');
}

static GPtrArray *taken_of(const GPtrArray *names, TmWrapping wrapping)
{
    GPtrArray *taken = g_ptr_array_new();
    for (guint i = 0; i < names->len; i++)
        if (!is_behind(wrapping, names->pdata[i]))
            g_ptr_array_add(taken, names->pdata[i]);
    return taken;
}

static bool has_config(TmWrapped wrapped)
{
    return tm_setting(wrapped.config, "model_type") || tm_setting(wrapped.config, "_class_name");
}

/* Returns whether the trainer's attribute is still to be found. */
static bool enter_modules(TmWrapped wrapped, GString *prefix)
{
    bool open = (prefix->len ? g_str_has_suffix(prefix->str, "/") : wrapped.trained) && has_config(wrapped);
    for (int depth = 0; depth < TM_MAX_WRAPPERS; depth++) {
        g_auto(TmLevel) level = tm_level_of(wrapped.names, prefix->str, '.');
        const char *key = tm_level_only_key(&level);
        if (!key || strchr(key, '/') ||
            !(tm_key_is_wrapper(key) ||
              (open && tm_module_owner(wrapped, prefix->str, key) == TM_OWNER_TRAINER)))
            break;
        open &= tm_key_is_wrapper(key);
        g_string_append_printf(prefix, "%s.", key);
    }
    return open;
}

void tm_wrapping_deepen(TmWrapped wrapped, TmWrapping *wrapping)
{
    g_autoptr(GPtrArray) taken = taken_of(wrapped.names, *wrapping);
    wrapped.names = taken;
    wrapping->inner = true;
    enter_modules(wrapped, wrapping->prefix);
}

bool tm_wrapping_find(TmWrapped wrapped, TmWrapping *wrapping, GError **error)
{
    GString *prefix = wrapping->prefix;
    wrapping->inner = true;
    if (wrapped.nested && !enter_dicts(wrapped, wrapping, error))
        return false;
    g_autoptr(GPtrArray) taken = taken_of(wrapped.names, *wrapping);
    wrapped.names = taken;
    if (!enter_modules(wrapped, prefix))
        return true;
    g_auto(TmLevel) level = tm_level_of(wrapped.names, prefix->str, '.');
    g_autofree char *all = prefix->len ? g_strndup(prefix->str, prefix->len - 1) : g_strdup(TM_TOP_KEY);
    const char *key = tm_level_only_key(&level);
    if (key && !strchr(key, '/') && !wrapped.renamed &&
        tm_module_owner(wrapped, prefix->str, key) != TM_OWNER_MODEL)
        return tm_fail(error, EINVAL,
                       "all weights lie in '%.100s', which may be the trainer's name for the model or a part "
                       "of it; take it off with --unwrap %.200s%.100s, or keep it with --unwrap %.200s",
                       key, prefix->str, key, all);
    /* A LightningModule may hold a loss or a teacher as well, and a copy of the model may be named for it. */
    return key || !level.keys->len || !tm_modules_are_attributes(wrapped, prefix->str, level.keys) ||
           offer(prefix->str, level.keys, all, error);
}

bool tm_wrapping_take(TmWrapped wrapped, const char *key, TmWrapping *wrapping)
{
    wrapping->flat = strcmp(key, TM_TOP_KEY) == 0;
    if (wrapping->flat)
        return true;
    bool closed = g_str_has_suffix(key, "/") || g_str_has_suffix(key, ".");
    for (const char *separator = "/."; *separator; separator++) {
        g_string_printf(wrapping->prefix, "%s%.*s", key, !closed, separator);
        for (guint i = 0; i < wrapped.names->len; i++)
            if (g_str_has_prefix(wrapped.names->pdata[i], wrapping->prefix->str))
                return true;
    }
    g_string_truncate(wrapping->prefix, 0);
    return false;
}

char *tm_wrapping_remove(TmWrapping wrapping, const char *name)
{
    if (is_behind(wrapping, name))
        return NULL;
    GString *plain = g_string_new(NULL);
    for (name += wrapping.prefix->len; *name;) {
        size_t length = strcspn(name, ".");
        length += name[length] == '.';
        bool kept = true;
        for (size_t i = 0; wrapping.inner && i < G_N_ELEMENTS(tm_inner_wrappers); i++)
            kept &= !g_str_has_prefix(name, tm_inner_wrappers[i]);
        g_string_append_len(plain, name, kept ? (gssize)length : 0);
        name += length;
    }
    return g_string_free(plain, FALSE);
}
