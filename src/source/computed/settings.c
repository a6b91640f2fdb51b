#include "source/computed/settings.h"

#include <math.h>
#include <string.h>

#define UNDERSTOOD \
    "peft_type", "r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "use_dora", \
        "fan_in_fan_out", "lora_bias", "modules_to_save", "trainable_token_indices", "ensure_weight_tying", \
        "init_lora_weights"
/* They choose what is trained, which the tensors tell, or they matter only to training. */
#define HARMLESS \
    "task_type", "auto_mapping", "peft_version", "base_model_name_or_path", "revision", "inference_mode", \
        "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "bias", \
        "lora_dropout", "eva_config", "megatron_core", "qalora_group_size", "runtime_config", \
        "merge_weights"

enum { DEFAULT = 8, MAX_PATTERN = 4096 };

typedef struct {
    const char *key;
    size_t length;
    GRegex *regex; /* NULL if it has no special character but dots */
    double value;
} Pattern;

struct TmLoraSettings {
    cJSON *config;
    GArray *ranks; /* of Pattern */
    GArray *alphas;
};

static void pattern_clear(gpointer pattern)
{
    g_clear_pointer(&((Pattern *)pattern)->regex, g_regex_unref);
}

static bool read_patterns(const cJSON *config, const char *key, GArray *patterns, GError **error)
{
    const cJSON *all = tm_setting(config, key);
    g_array_set_clear_func(patterns, pattern_clear);
    if (tm_is_set(all) && !cJSON_IsObject(all))
        return tm_fail(error, EINVAL, "%s is no object", key);
    for (const cJSON *each = cJSON_IsObject(all) ? all->child : NULL; each; each = each->next) {
        Pattern pattern = {each->string, strlen(each->string), .value = each->valuedouble};
        bool plain = strspn(pattern.key, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.") == pattern.length;
        g_autofree char *whole = g_strdup_printf("(.*\\.)?(%s)$", pattern.key);
        if (!cJSON_IsNumber(each) || pattern.length > MAX_PATTERN ||
            (!plain && !(pattern.regex = g_regex_new(whole, G_REGEX_RAW | G_REGEX_ANCHORED, 0, NULL))))
            return tm_fail(error, EINVAL, "%s has '%.200s', which is no regular expression with a number",
                           key, pattern.key);
        g_array_append_val(patterns, pattern);
    }
    return true;
}

static bool check_settings(const cJSON *config, GError **error)
{
    const char *type = tm_setting_text(config, "peft_type");
    const char *start = tm_setting_text(config, "init_lora_weights");
    if (*type && strcmp(type, "LORA") != 0)
        return tm_fail(error, EINVAL, "its peft_type is %.50s, and only LORA can be merged", type);
    if (!g_strv_contains(TM_NAMES("", "gaussian", "eva", "orthogonal"), start))
        return tm_fail(error, EINVAL,
                       "its init_lora_weights is '%.50s', which may change the base too; have PEFT save it "
                       "as a plain LoRA",
                       start);
    for (const cJSON *each = config->child; each; each = each->next) {
        if (tm_is_set(each) && !g_strv_contains(TM_NAMES(UNDERSTOOD, HARMLESS), each->string))
            return tm_fail(error, EINVAL, "it has the setting %.100s, which tensormount does not understand",
                           each->string);
        if (g_strv_contains(TM_NAMES("r", "lora_alpha"), each->string) && !cJSON_IsNumber(each))
            return tm_fail(error, EINVAL, "its %s is no number", each->string);
    }
    return true;
}

TmLoraSettings *tm_lora_settings_new(cJSON *config, GError **error)
{
    TmLoraSettings *settings = g_new(TmLoraSettings, 1);
    *settings = (TmLoraSettings){config, g_array_new(FALSE, FALSE, sizeof(Pattern)),
                                 g_array_new(FALSE, FALSE, sizeof(Pattern))};
    if (check_settings(config, error) && read_patterns(config, "rank_pattern", settings->ranks, error) &&
        read_patterns(config, "alpha_pattern", settings->alphas, error))
        return settings;
    tm_lora_settings_free(settings);
    return NULL;
}

void tm_lora_settings_free(TmLoraSettings *settings)
{
    g_array_unref(settings->ranks);
    g_array_unref(settings->alphas);
    cJSON_Delete(settings->config);
    g_free(settings);
}

const cJSON *tm_lora_setting(const TmLoraSettings *settings, const char *key)
{
    return settings ? tm_setting(settings->config, key) : NULL;
}

bool tm_lora_saves_whole(const TmLoraSettings *settings, const char *module)
{
    const cJSON *all = tm_lora_setting(settings, "modules_to_save");
    g_autofree char *path = g_strconcat(module, ".", NULL);
    for (const cJSON *each = all ? all->child : NULL; each; each = each->next) {
        g_autofree char *end = cJSON_IsString(each) ? g_strconcat(each->valuestring, ".", NULL) : NULL;
        if (end && strstr(path, end))
            return true;
    }
    return false;
}

bool tm_lora_is_causal(const TmLoraSettings *settings)
{
    const char *class = tm_setting_text(tm_setting(settings->config, "auto_mapping"), "base_model_class");
    return strcmp(tm_setting_text(settings->config, "task_type"), "CAUSAL_LM") == 0 ||
           g_str_has_suffix(class, "ForCausalLM") || g_str_has_suffix(class, "LMHeadModel");
}

/* Some adapters have a pattern for each of thousands of modules, so the plain ones must be quick. */
static bool matches(const Pattern *pattern, const char *module, size_t length)
{
    if (pattern->regex)
        return g_regex_match(pattern->regex, module, 0, NULL);
    if (pattern->length > length || (pattern->length < length && module[length - pattern->length - 1] != '.'))
        return false;
    const char *end = module + length - pattern->length;
    for (size_t i = 0; i < pattern->length; i++)
        if (pattern->key[i] != end[i] && pattern->key[i] != '.')
            return false;
    return true;
}

static double value_for(const GArray *patterns, const cJSON *usual, const char *module)
{
    size_t length = strlen(module);
    for (guint i = 0; i < patterns->len; i++)
        if (matches(&g_array_index(patterns, Pattern, i), module, length))
            return g_array_index(patterns, Pattern, i).value;
    return usual ? usual->valuedouble : DEFAULT;
}

bool tm_lora_scale(const TmLoraSettings *settings, const char *module, uint64_t rank, double *scale,
                   GError **error)
{
    double r = value_for(settings->ranks, tm_lora_setting(settings, "r"), module);
    *scale = value_for(settings->alphas, tm_lora_setting(settings, "lora_alpha"), module) /
             (tm_is_set(tm_lora_setting(settings, "use_rslora")) ? sqrt(r) : r);
    return r == (double)rank ||
           tm_fail(error, EINVAL, "its rank is %" G_GUINT64_FORMAT ", but the config gives it %g", rank, r);
}

const cJSON *tm_lora_tokens(const TmLoraSettings *settings, const char *module)
{
    const cJSON *all = tm_lora_setting(settings, "trainable_token_indices");
    for (const cJSON *each = cJSON_IsObject(all) ? all->child : NULL; each; each = each->next)
        if (g_str_has_suffix(module, each->string))
            return cJSON_IsArray(each) ? each : NULL;
    return cJSON_IsArray(all) ? all : NULL;
}
