#include "source/training/attribute.h"

#include "source/training/level.h"

#include <string.h>

#define LOSS "^(criterion|loss|loss_fn|loss_func|metrics?)$"
#define PART "^(text|vision|audio|language|timm)_model$"

static bool is(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

static bool generates(TmWrapped wrapped)
{
    const char *class =
        cJSON_GetStringValue(cJSON_GetArrayItem(tm_setting(wrapped.config, "architectures"), 0));
    return class && is("(For(CausalLM|ConditionalGeneration)|LMHeadModel)$", class);
}

/* A loader often calls the body of a model by this. */
static const char *type_of(TmWrapped wrapped)
{
    return cJSON_GetStringValue(tm_setting(wrapped.config, "model_type"));
}

/* What is in a module, below any wrappers. */
static TmLevel contents_of(TmWrapped wrapped, const char *prefix, const char *key)
{
    g_autoptr(GString) below = g_string_new(prefix);
    g_string_append_printf(below, "%s.", key);
    for (int depth = 0;; depth++) {
        TmLevel level = tm_level_of(wrapped.names, below->str, '.');
        const char *inner = tm_level_only_key(&level);
        if (!inner || !tm_key_is_wrapper(inner) || depth == TM_MAX_WRAPPERS)
            return level;
        g_string_append_printf(below, "%s.", inner);
        tm_level_clear(&level);
    }
}

static bool has_key(const TmLevel *level, const char *key)
{
    return key && g_ptr_array_find_with_equal_func(level->keys, key, g_str_equal, NULL);
}

/* Whether a module has a whole model in it, which is not the language part of a larger one. */
static bool has_model(TmWrapped wrapped, const char *prefix, const char *key)
{
    g_auto(TmLevel) in = contents_of(wrapped, prefix, key);
    return strcmp(key, "language_model") != 0 && (has_key(&in, "model") || has_key(&in, "transformer") ||
                                                  has_key(&in, type_of(wrapped)) || has_key(&in, "lm_head"));
}

/* PEFT's loader wants base_model.model. kept, and a model that generates has only its body if a tied head is
 * left out. */
bool tm_module_is_own(TmWrapped wrapped, const char *prefix, const char *key)
{
    g_auto(TmLevel) in = contents_of(wrapped, prefix, key);
    if (strcmp(key, "base_model") == 0)
        return g_strcmp0(tm_level_only_key(&in), "model") == 0;
    if (is("^(model|transformer)$", key))
        return generates(wrapped) && (has_key(&in, "layers") || has_key(&in, "h") || has_key(&in, "blocks"));
    return !has_model(wrapped, prefix, key) && (is(PART, key) || g_strcmp0(type_of(wrapped), key) == 0);
}

bool tm_module_is_attribute(TmWrapped wrapped, const char *prefix, const char *key)
{
    return wrapped.lightning || (!tm_module_is_own(wrapped, prefix, key) &&
                                 (has_model(wrapped, prefix, key) ||
                                  is(generates(wrapped) ? "^(net|network)$" : "^(model|net|network)$", key)));
}

bool tm_modules_are_attributes(TmWrapped wrapped, const char *prefix, const GPtrArray *keys)
{
    g_autoptr(GPtrArray) telling = tm_keys_matching(keys, TM_EMA_KEY "|" LOSS);
    const cJSON *config = wrapped.config;
    bool simple = generates(wrapped) && !tm_setting(config, "auto_map") &&
                  !tm_setting(config, "vision_config") && !tm_setting(config, "text_config");
    for (guint i = 0; simple && i < MIN(keys->len, TM_SHOWN_KEYS); i++)
        if (has_model(wrapped, prefix, keys->pdata[i]) && tm_setting(config, "num_hidden_layers"))
            return true;
    return wrapped.lightning || telling->len;
}
