#include "source/training/wrapping.h"

#include "format/text.h"

#include <string.h>

#define EMA "(^|[-_.])(ema|swa)([-_.0-9]|$)"
#define USUAL \
    "^((model|module|net|network)(_state(_dict)?|_weights)?|state_dict|params|weights|current_model_state)$"
#define LOSS "^(criterion|loss|loss_fn|loss_func|metrics?)$"
#define PART "^(text|vision|audio|language|timm)_model$"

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
    GHashTable *weighty; /* those with a weight below them */
    guint bare;          /* names with none */
    bool bare_weights;
} Level;

static void level_clear(Level *level)
{
    g_hash_table_unref(level->weighty);
    g_ptr_array_unref(level->keys);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Level, level_clear)

static Level level_of(const GPtrArray *names, const char *prefix, char separator)
{
    Level level = {g_ptr_array_new_with_free_func(g_free),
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

/* The usual keys and those of averaged weights; if none is usual, any that has weights too. */
static GPtrArray *candidates_of(const Level *level)
{
    g_autoptr(GPtrArray) usual = matching(level->keys, USUAL);
    g_autoptr(GPtrArray) named = matching(level->keys, USUAL "|" EMA);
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
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        g_auto(Level) level = level_of(wrapped.names, prefix->str, '/');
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

static bool generates(TmWrapped wrapped)
{
    const char *class =
        cJSON_GetStringValue(cJSON_GetArrayItem(tm_setting(wrapped.config, "architectures"), 0));
    return class && is("(For(CausalLM|ConditionalGeneration)|LMHeadModel)$", class);
}

static bool is_wrapper(const char *key)
{
    for (size_t i = 0; i < G_N_ELEMENTS(inner_wrappers); i++)
        if (g_str_has_prefix(inner_wrappers[i], key) && strlen(key) + 1 == strlen(inner_wrappers[i]))
            return true;
    return strcmp(key, "module") == 0;
}

/* The one module that has all the names, or NULL. */
static const char *only_key(const Level *level)
{
    return level->keys->len == 1 && !level->bare ? level->keys->pdata[0] : NULL;
}

/* A loader often calls the body of a model by this. */
static const char *type_of(TmWrapped wrapped)
{
    return cJSON_GetStringValue(tm_setting(wrapped.config, "model_type"));
}

/* What is in a module, below any wrappers. */
static Level contents_of(TmWrapped wrapped, const char *prefix, const char *key)
{
    g_autoptr(GString) below = g_string_new(prefix);
    g_string_append_printf(below, "%s.", key);
    for (int depth = 0;; depth++) {
        Level level = level_of(wrapped.names, below->str, '.');
        const char *inner = only_key(&level);
        if (!inner || !is_wrapper(inner) || depth == MAX_DEPTH)
            return level;
        g_string_append_printf(below, "%s.", inner);
        level_clear(&level);
    }
}

static bool has_key(const Level *level, const char *key)
{
    return key && g_ptr_array_find_with_equal_func(level->keys, key, g_str_equal, NULL);
}

/* Whether a module has a whole model in it, which is not the language part of a larger one. */
static bool has_model(TmWrapped wrapped, const char *prefix, const char *key)
{
    g_auto(Level) in = contents_of(wrapped, prefix, key);
    return strcmp(key, "language_model") != 0 && (has_key(&in, "model") || has_key(&in, "transformer") ||
                                                  has_key(&in, type_of(wrapped)) || has_key(&in, "lm_head"));
}

/* Whether the one module is surely the model's own. PEFT's loader wants base_model.model. kept, and a model
 * that generates has only its body if a tied head is left out. */
static bool is_own(TmWrapped wrapped, const char *prefix, const char *key)
{
    g_auto(Level) in = contents_of(wrapped, prefix, key);
    if (strcmp(key, "base_model") == 0)
        return g_strcmp0(only_key(&in), "model") == 0;
    if (is("^(model|transformer)$", key))
        return generates(wrapped) && (has_key(&in, "layers") || has_key(&in, "h") || has_key(&in, "blocks"));
    return !has_model(wrapped, prefix, key) && (is(PART, key) || g_strcmp0(type_of(wrapped), key) == 0);
}

/* Whether it is surely the trainer's. */
static bool is_attribute(TmWrapped wrapped, const char *prefix, const char *key)
{
    return wrapped.lightning || (!is_own(wrapped, prefix, key) &&
                                 (has_model(wrapped, prefix, key) ||
                                  is(generates(wrapped) ? "^(net|network)$" : "^(model|net|network)$", key)));
}

/* The same for several. */
static bool are_attributes(TmWrapped wrapped, const char *prefix, const GPtrArray *keys)
{
    g_autoptr(GPtrArray) telling = matching(keys, EMA "|" LOSS);
    const cJSON *config = wrapped.config;
    bool simple = generates(wrapped) && !tm_setting(config, "auto_map") &&
                  !tm_setting(config, "vision_config") && !tm_setting(config, "text_config");
    for (guint i = 0; simple && i < MIN(keys->len, SHOWN_KEYS); i++)
        if (has_model(wrapped, prefix, keys->pdata[i]) && tm_setting(config, "num_hidden_layers"))
            return true;
    return wrapped.lightning || telling->len;
}

/* Returns whether the trainer's attribute is still to be found. */
static bool enter_modules(TmWrapped wrapped, GString *prefix)
{
    bool open = (prefix->len ? g_str_has_suffix(prefix->str, "/") : wrapped.trained) && has_config(wrapped);
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        g_auto(Level) level = level_of(wrapped.names, prefix->str, '.');
        const char *key = only_key(&level);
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
    g_auto(Level) level = level_of(wrapped.names, prefix->str, '.');
    g_autofree char *all = prefix->len ? g_strndup(prefix->str, prefix->len - 1) : g_strdup(TM_TOP_KEY);
    const char *key = only_key(&level);
    if (key && !strchr(key, '/') && !wrapped.renamed && !is_own(wrapped, prefix->str, key))
        return tm_fail(error, EINVAL,
                       "all weights lie in '%.100s', which may be the trainer's name for the model or a part "
                       "of it; take it off with --unwrap %.200s%.100s, or keep it with --unwrap %.200s",
                       key, prefix->str, key, all);
    /* A LightningModule may hold a loss or a teacher as well, and a copy of the model may be named for it. */
    return key || !level.keys->len || !are_attributes(wrapped, prefix->str, level.keys) ||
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
        for (size_t i = 0; wrapping.inner && i < G_N_ELEMENTS(inner_wrappers); i++)
            kept &= !g_str_has_prefix(name, inner_wrappers[i]);
        g_string_append_len(plain, name, kept ? (gssize)length : 0);
        name += length;
    }
    return g_string_free(plain, FALSE);
}
