#include "source/training/wrapping.h"

#include "format/text.h"

#include <string.h>

#define EMA "(^|[-_.])(ema|swa)([-_.0-9]|$)"
#define USUAL \
    "^((model|module|net|network)(_state(_dict)?|_weights)?|state_dict|params|weights|current_model_state)$" \
    "|" EMA

enum { MAX_DEPTH = 8, SHOWN_KEYS = 12 };

static const char *const inner_wrappers[] = {"_orig_mod.", "_fsdp_wrapped_module.",
                                             "_checkpoint_wrapped_module."};

static bool is(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

/* The names below a prefix, by what stands before their next separator. */
typedef struct {
    GPtrArray *keys;
    guint bare; /* names with none */
    bool bare_weights;
} Level;

static void level_clear(Level *level)
{
    g_ptr_array_unref(level->keys);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Level, level_clear)

static Level level_of(const GPtrArray *names, const char *prefix, char separator)
{
    Level level = {.keys = g_ptr_array_new_with_free_func(g_free)};
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < names->len; i++) {
        if (!g_str_has_prefix(names->pdata[i], prefix))
            continue;
        const char *rest = (const char *)names->pdata[i] + strlen(prefix);
        const char *end = strchr(rest, separator);
        g_autofree char *key = end ? g_strndup(rest, (gsize)(end - rest)) : NULL;
        level.bare += !end;
        level.bare_weights |= !end && g_str_has_suffix(rest, ".weight");
        if (key && !g_hash_table_contains(seen, key)) {
            g_hash_table_add(seen, key);
            g_ptr_array_add(level.keys, g_steal_pointer(&key));
        }
    }
    return level;
}

static char *list_keys(const char *prefix, const GPtrArray *keys)
{
    g_autoptr(GPtrArray) whole = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < keys->len; i++)
        g_ptr_array_add(whole, g_strdup_printf("%.200s%.100s", prefix, (char *)keys->pdata[i]));
    return tm_list_text_up_to(whole, SHOWN_KEYS);
}

char *tm_wrapping_keys(const GPtrArray *names)
{
    g_auto(Level) dicts = level_of(names, "", '/');
    g_auto(Level) modules = level_of(names, "", '.');
    return list_keys("", dicts.keys->len ? dicts.keys : modules.keys);
}

static GPtrArray *matching(const GPtrArray *keys, const char *pattern)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW | G_REGEX_CASELESS, 0, NULL);
    GPtrArray *chosen = g_ptr_array_new();
    for (guint i = 0; i < keys->len; i++)
        if (g_regex_match(regex, keys->pdata[i], 0, NULL))
            g_ptr_array_add(chosen, keys->pdata[i]);
    return chosen;
}

/* `all` is the key that would take all of them, or NULL. */
static bool offer(const char *prefix, const GPtrArray *keys, const char *all, GError **error)
{
    g_autofree char *list = list_keys(prefix, keys);
    return tm_fail(error, EINVAL,
                   "there is a choice of weights: %s; take one with --unwrap KEY, or all with --unwrap %s",
                   list, all ? all : "none");
}

static bool enter_dicts(TmWrapped wrapped, GString *prefix, GError **error)
{
    gsize sure = 0;
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        g_auto(Level) level = level_of(wrapped.names, prefix->str, '/');
        g_autoptr(GPtrArray) usual = matching(level.keys, USUAL);
        if (level.bare_weights && sure)
            break;
        if (usual->len > 1 || (usual->len && level.bare_weights))
            return offer(prefix->str, usual, NULL, error);
        /* A lone dict of any name, such as app, may have one of those in it. */
        if (!usual->len && (level.keys->len != 1 || level.bare_weights))
            break;
        g_string_append_printf(prefix, "%s/", (char *)(usual->len ? usual : level.keys)->pdata[0]);
        sure = usual->len ? prefix->len : sure;
    }
    g_string_truncate(prefix, sure);
    return true;
}

static bool has_config(TmWrapped wrapped)
{
    return tm_setting(wrapped.config, "model_type") || tm_setting(wrapped.config, "_class_name");
}

/* Whether a module of this name, with all else in it, is the trainer's and not the model's. */
static bool is_attribute(TmWrapped wrapped, const char *prefix, const char *key)
{
    g_autofree char *below = g_strconcat(prefix, key, ".", NULL);
    g_auto(Level) level = level_of(wrapped.names, below, '.');
    g_autoptr(GPtrArray) bodies = matching(level.keys, "^(model|transformer)$");
    const char *class =
        cJSON_GetStringValue(cJSON_GetArrayItem(tm_setting(wrapped.config, "architectures"), 0));
    bool own_body =
        class && is("For(CausalLM|ConditionalGeneration)$", class) && is("^(language_)?model$", key);
    return wrapped.lightning || (own_body ? bodies->len && strcmp(key, "model") == 0
                                          : bodies->len || is("^(model|net|network)$", key));
}

static bool is_wrapper(const char *key)
{
    for (size_t i = 0; i < G_N_ELEMENTS(inner_wrappers); i++)
        if (g_str_has_prefix(inner_wrappers[i], key) && strlen(key) + 1 == strlen(inner_wrappers[i]))
            return true;
    return strcmp(key, "module") == 0;
}

/* Returns whether the trainer's attribute is still to be found. */
static bool enter_modules(TmWrapped wrapped, GString *prefix)
{
    bool open = g_str_has_suffix(prefix->str, "/") && has_config(wrapped);
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        g_auto(Level) level = level_of(wrapped.names, prefix->str, '.');
        const char *key = level.keys->len == 1 && !level.bare ? level.keys->pdata[0] : NULL;
        if (!key || strchr(key, '/') ||
            !(is_wrapper(key) || (open && is_attribute(wrapped, prefix->str, key))))
            break;
        open &= is_wrapper(key);
        g_string_append_printf(prefix, "%s.", key);
    }
    return open;
}

void tm_wrapping_deepen(TmWrapped wrapped, TmWrapping *wrapping)
{
    wrapping->inner = true;
    enter_modules(wrapped, wrapping->prefix);
}

bool tm_wrapping_find(TmWrapped wrapped, TmWrapping *wrapping, GError **error)
{
    GString *prefix = wrapping->prefix;
    wrapping->inner = true;
    if (wrapped.nested && !enter_dicts(wrapped, prefix, error))
        return false;
    if (!enter_modules(wrapped, prefix))
        return true;
    /* A LightningModule may hold a loss or a teacher as well, and a copy of the model may be named for it. */
    g_auto(Level) level = level_of(wrapped.names, prefix->str, '.');
    g_autoptr(GPtrArray) averaged = matching(level.keys, EMA);
    g_autofree char *all = g_strndup(prefix->str, prefix->len - 1);
    return !level.keys->len || !(wrapped.lightning || averaged->len) ||
           offer(prefix->str, level.keys, all, error);
}

bool tm_wrapping_take(TmWrapped wrapped, const char *key, TmWrapping *wrapping)
{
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
    if (!g_str_has_prefix(name, wrapping.prefix->str))
        return NULL;
    GString *plain = g_string_new(NULL);
    for (name += wrapping.prefix->len; *name;) {
        size_t length = strcspn(name, ".");
        length += name[length] == '.';
        bool kept = true;
        for (size_t i = 0; wrapping.inner && i < G_N_ELEMENTS(inner_wrappers); i++)
            kept &= !g_str_has_prefix(name, inner_wrappers[i]);
        g_string_append_len(plain, name, kept ? (gssize)length : 0);
        name += length;
    }
    return g_string_free(plain, FALSE);
}
