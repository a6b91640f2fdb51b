#include "source/quantized/settings.h"

#include "format/config.h"
#include "io/file.h"

#include <string.h>

#define GPTQ_FILE "quantize_config.json"
#define MODELOPT_FILE "hf_quant_config.json"

/* A missing file gives NULL. */
static bool read_file(const char *folder, const char *name, cJSON **object, GError **error)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autoptr(GError) problem = NULL;
    g_autoptr(GBytes) text = tm_read_whole(path, TM_MAX_CONFIG, "over the limit of 4 MiB", &problem);
    if (!text)
        return problem->code == ENOENT || tm_fail(error, problem->code, "%s", problem->message);
    *object = tm_settings_parse(text, error);
    return *object || tm_fail_prefix(error, "%s: ", path);
}

static const cJSON *find_entry(const cJSON *config)
{
    const cJSON *entry = tm_setting(config, "quantization_config");
    return entry ? entry : tm_setting(config, "compression_config");
}

TmSettings *tm_settings_read(const char *folder, GError **error)
{
    TmSettings *settings = g_new0(TmSettings, 1);
    g_autoptr(cJSON) modelopt = NULL;
    if (!read_file(folder, "config.json", &settings->whole, error) ||
        !read_file(folder, GPTQ_FILE, &settings->gptq, error) ||
        !read_file(folder, MODELOPT_FILE, &modelopt, error)) {
        tm_settings_free(settings);
        return NULL;
    }
    settings->config = find_entry(settings->whole);
    if (!settings->config)
        settings->config = find_entry(tm_setting(settings->whole, "text_config"));
    if (!settings->config)
        settings->config = settings->gptq;
    settings->method = tm_setting_text(settings->config, "quant_method");
    const cJSON *mlx = tm_setting(settings->whole, "quantization");
    if (tm_setting(mlx, "bits") && tm_setting(mlx, "group_size"))
        *settings = (TmSettings){"mlx", mlx, settings->gptq, settings->whole};
    else if (!*settings->method && modelopt)
        settings->method = "modelopt";
    else if (!*settings->method && settings->gptq)
        settings->method = "gptq";
    return settings;
}

void tm_settings_free(TmSettings *settings)
{
    cJSON_Delete(settings->whole);
    cJSON_Delete(settings->gptq);
    g_free(settings);
}

bool tm_is_settings_name(const char *name)
{
    return g_strv_contains((const char *[]){GPTQ_FILE, MODELOPT_FILE, "quant_config.json", NULL}, name);
}

const cJSON *tm_settings_next_group(const TmSettings *settings, const char *format, const cJSON *group)
{
    const cJSON *groups = tm_setting(settings->config, "config_groups");
    for (group = group ? group->next : groups ? groups->child : NULL; group; group = group->next)
        if (strcmp(tm_setting_text(tm_setting(group, "format") ? group : settings->config, "format"),
                   format) == 0)
            break;
    return group;
}
