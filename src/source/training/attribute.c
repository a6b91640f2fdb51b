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
    return is("(For(CausalLM|ConditionalGeneration)|LMHeadModel)$", tm_setting_architecture(wrapped.config));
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
    return *key && g_ptr_array_find_with_equal_func(level->keys, key, g_str_equal, NULL);
}

/* Whether a module has a whole model `in` it, which is not the language part of a larger one. A loader often
 * calls the body of a model by its type. */
static bool has_model(TmWrapped wrapped, const char *key, const TmLevel *in)
{
    return strcmp(key, "language_model") != 0 &&
           (has_key(in, "model") || has_key(in, "transformer") ||
            has_key(in, tm_setting_text(wrapped.config, "model_type")) || has_key(in, "lm_head"));
}

/* PEFT's loader wants base_model.model. kept, and a model that generates has only its body if a tied head is
 * left out. */
static bool is_own(TmWrapped wrapped, const char *key, const TmLevel *in)
{
    if (strcmp(key, "base_model") == 0)
        return g_strcmp0(tm_level_only_key(in), "model") == 0;
    if (is("^(model|transformer)$", key))
        return generates(wrapped) && (has_key(in, "layers") || has_key(in, "h") || has_key(in, "blocks"));
    return !has_model(wrapped, key, in) &&
           (is(PART, key) || (*key && strcmp(key, tm_setting_text(wrapped.config, "model_type")) == 0));
}

TmOwner tm_module_owner(TmWrapped wrapped, const char *prefix, const char *key)
{
    if (wrapped.lightning)
        return TM_OWNER_TRAINER;
    g_auto(TmLevel) in = contents_of(wrapped, prefix, key);
    if (is_own(wrapped, key, &in))
        return TM_OWNER_MODEL;
    bool usual = is(generates(wrapped) ? "^(net|network)$" : "^(model|net|network)$", key);
    return usual || has_model(wrapped, key, &in) ? TM_OWNER_TRAINER : TM_OWNER_UNKNOWN;
}

bool tm_modules_are_attributes(TmWrapped wrapped, const char *prefix, const GPtrArray *keys)
{
    g_autoptr(GPtrArray) telling = tm_keys_matching(keys, TM_EMA_KEY "|" LOSS);
    const cJSON *config = wrapped.config;
    bool simple = generates(wrapped) && !tm_setting(config, "auto_map") &&
                  !tm_setting(config, "vision_config") && !tm_setting(config, "text_config") &&
                  tm_setting(config, "num_hidden_layers");
    for (guint i = 0; simple && i < MIN(keys->len, TM_SHOWN_KEYS); i++) {
        g_auto(TmLevel) in = contents_of(wrapped, prefix, keys->pdata[i]);
        if (has_model(wrapped, keys->pdata[i], &in))
            return true;
    }
    return wrapped.lightning || telling->len;
}
