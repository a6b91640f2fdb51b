#include "source/quantized/settings.h"

#include "format/config.h"
#include "io/file.h"
#include "source/store.h"

#include <string.h>

/* The side files that we know, and the method of each unless it names another. */
static const char *const side_files[][2] = {
    {"quantize_config.json", "gptq"},     {"quant_config.json", "awq"},   {"quantization_config.json", ""},
    {"hf_quant_config.json", "modelopt"}, {"quanto_qmap.json", "quanto"}, {"quantization_map.json", "quanto"},
};

typedef struct {
    TmSettings *settings;
    const char *folder;
    const char *unnamed; /* the method of an entry that tells of none */
} Reader;

bool tm_is_settings_name(const char *name)
{
    return g_regex_match_simple(
        "^(?!\\.)(.*[-_.])?quant(o|ize|ized|i[sz]ation)?([-_.].*)?\\.json$(?<!\\.index\\.json)", name,
        G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

const TmMethod *tm_settings_method(const TmSettings *settings, const char *name)
{
    for (guint i = 0; i < settings->methods->len; i++)
        if (strcmp(((const TmMethod *)settings->methods->pdata[i])->name, name) == 0)
            return settings->methods->pdata[i];
    return NULL;
}

const char *tm_method_of(const cJSON *entry)
{
    static const char *const telling[][2] = {{"qformat_weight", "mistral"},
                                             {"quant_algo", "modelopt"},
                                             {"config_groups", "compressed-tensors"},
                                             {"sparsity_config", "compressed-tensors"},
                                             {"load_in_4bit", "bitsandbytes"},
                                             {"load_in_8bit", "bitsandbytes"},
                                             {"w_bit", "awq"},
                                             {"desc_act", "gptq"}};
    const char *named = tm_setting_text(entry, "quant_method");
    if (g_str_has_prefix(named, "bitsandbytes_"))
        return "bitsandbytes";
    for (size_t i = 0; !*named && i < G_N_ELEMENTS(telling); i++)
        if (tm_setting(entry, telling[i][0]))
            return telling[i][1];
    return named;
}

static bool add_entry(TmSettings *settings, const cJSON *entry, const char *unnamed, bool complete,
                      GError **error)
{
    const char *name = *tm_method_of(entry) ? tm_method_of(entry) : unnamed;
    if (!*name)
        return !entry->child ||
               tm_fail(error, EINVAL, "it sets '%.200s', and names no method", entry->child->string);
    TmMethod *method = (TmMethod *)tm_settings_method(settings, name);
    complete &= method != NULL;
    if (!method)
        g_ptr_array_add(settings->methods, method = tm_method_new(name));
    /* modelopt wraps its settings in some places. */
    const cJSON *inner = strcmp(name, "modelopt") == 0 ? tm_setting(entry, "quantization") : NULL;
    if (!cJSON_IsObject(inner))
        return tm_method_add(method, entry, complete, error);
    g_autoptr(cJSON) outer = cJSON_Duplicate(entry, true);
    if (!outer)
        return tm_fail(error, ENOMEM, "there is no memory for its settings");
    cJSON_DeleteItemFromObjectCaseSensitive(outer, "quantization");
    return tm_method_add(method, outer, false, error) && tm_method_add(method, inner, complete, error);
}

/* Some models state their quantization in a word or a number, which only their own code reads. */
static bool is_loose_setting(const cJSON *member)
{
    return member->string && !cJSON_IsObject(member) && tm_is_set(member) &&
           g_strv_contains(TM_NAMES(TM_SETTINGS_KEY, "compression_config", "quantization", "quantization_bit",
                                    "quant_method"),
                           member->string);
}

/* Which tensors a nested config speaks of cannot be told, so with `complete` all must say the same. */
static bool add_entries(const Reader *reader, const cJSON *config, bool complete, GError **error)
{
    const cJSON *of_mlx = tm_setting(config, "quantization");
    const char *unnamed = tm_setting(of_mlx, "bits") || tm_setting(of_mlx, "mode") ? "mlx" : reader->unnamed;
    for (const cJSON *member = config ? config->child : NULL; member; member = member->next) {
        if (is_loose_setting(member))
            return tm_fail(error, EINVAL,
                           "the setting '%s' is of an unknown form, and may change what the weights mean",
                           member->string);
        if (!cJSON_IsObject(member) || !member->string || !tm_config_is_quantization(member->string)) {
            if (!add_entries(reader, member, complete, error))
                return false;
        } else if (!add_entry(reader->settings, member, unnamed, complete, error)) {
            return tm_fail_prefix(error, "%.100s: ", member->string);
        }
    }
    return true;
}

/* A missing file gives NULL. */
static bool read_file(const char *path, cJSON **object, GError **error)
{
    g_autoptr(GError) problem = NULL;
    g_autoptr(GBytes) text = tm_store_read(path, TM_MAX_CONFIG, "over the limit of 4 MiB", &problem);
    if (!text)
        return problem->code == ENOENT || tm_fail(error, problem->code, "%s", problem->message);
    *object = tm_settings_parse(text, error);
    return *object || tm_fail_prefix(error, "%s: ", path);
}

static bool add_config(const Reader *reader, const char *name, bool complete, cJSON **config, GError **error)
{
    g_autofree char *path = g_build_filename(reader->folder, name, NULL);
    return read_file(path, config, error) &&
           (add_entries(reader, *config, complete, error) || tm_fail_prefix(error, "%s: ", path));
}

static bool add_side_file(const Reader *reader, const char *name, const char *unnamed, GError **error)
{
    g_autofree char *path = g_build_filename(reader->folder, name, NULL);
    g_autoptr(cJSON) entry = NULL;
    return read_file(path, &entry, error) &&
           (!entry || add_entry(reader->settings, entry, unnamed, false, error) ||
            tm_fail_prefix(error, "%s: ", path));
}

static bool add_side_files(const Reader *reader, bool own, GError **error)
{
    g_autoptr(GHashTable) known = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < G_N_ELEMENTS(side_files); i++) {
        g_hash_table_add(known, (gpointer)side_files[i][0]);
        if (!add_side_file(reader, side_files[i][0], side_files[i][1], error))
            return false;
    }
    g_autoptr(GPtrArray) names = own ? tm_store_list(reader->folder, error) : g_ptr_array_new();
    for (guint i = 0; names && i < names->len; i++)
        if (strcasestr(names->pdata[i], "quant") && tm_is_settings_name(names->pdata[i]) &&
            !g_hash_table_contains(known, names->pdata[i]) &&
            !add_side_file(reader, names->pdata[i], "", error))
            return false;
    return names != NULL;
}

static bool add_header(TmSettings *settings, const char *header, GError **error)
{
    g_autoptr(GBytes) text = g_bytes_new_static(header, strlen(header));
    g_autoptr(cJSON) entry = tm_settings_parse(text, error);
    settings->in_header = true;
    return (entry && add_entry(settings, entry, "", false, error)) ||
           tm_fail_prefix(error, "the metadata " TM_SETTINGS_KEY ": ");
}

TmSettings *tm_settings_read(const char *folder, bool own, const char *header, GError **error)
{
    g_autoptr(TmSettings) settings = g_new0(TmSettings, 1);
    settings->methods = g_ptr_array_new_with_free_func((GDestroyNotify)tm_method_free);
    g_autofree char *of_gptq = g_build_filename(folder, side_files[0][0], NULL);
    g_autoptr(cJSON) there = NULL;
    if (!read_file(of_gptq, &there, error))
        return NULL;
    const Reader reader = {settings, folder, there ? side_files[0][1] : ""};
    g_autoptr(cJSON) config = NULL;
    g_autoptr(cJSON) params = NULL;
    bool ok = add_config(&reader, "config.json", true, &config, error) &&
              add_config(&reader, "params.json", false, &params, error) &&
              add_side_files(&reader, own, error) && (!header || add_header(settings, header, error));
    settings->axes = tm_axes_of(config);
    return ok ? g_steal_pointer(&settings) : NULL;
}

void tm_settings_free(TmSettings *settings)
{
    g_ptr_array_unref(settings->methods);
    g_free(settings);
}
