#include "format/setting.h"

#include "format/config.h"
#include "format/json.h"

const cJSON *tm_setting(const cJSON *object, const char *key)
{
    const cJSON *member = cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
    return cJSON_IsNull(member) ? NULL : member;
}

const char *tm_setting_text(const cJSON *object, const char *key)
{
    const char *text = cJSON_GetStringValue(tm_setting(object, key));
    return text ? text : "";
}

const char *tm_setting_architecture(const cJSON *config)
{
    const char *name = cJSON_GetStringValue(cJSON_GetArrayItem(tm_setting(config, "architectures"), 0));
    return name ? name : "";
}

uint64_t tm_count_of(const cJSON *number)
{
    double value = cJSON_IsNumber(number) ? number->valuedouble : 0;
    return value > 0 && value < 0x1p53 && value == (double)(uint64_t)value ? (uint64_t)value : 0;
}

uint64_t tm_setting_count(const cJSON *object, const char *key)
{
    return tm_count_of(tm_setting(object, key));
}

bool tm_is_set(const cJSON *value)
{
    return value && (cJSON_IsTrue(value) || value->child || value->valuedouble != 0 ||
                     (cJSON_IsString(value) && *value->valuestring));
}

cJSON *tm_settings_parse(GBytes *text, GError **error)
{
    g_autoptr(GBytes) plain = tm_json_decode(text, error);
    if (!plain || g_bytes_get_size(text) > TM_MAX_CONFIG) {
        if (plain)
            tm_set_error(error, EFBIG, "it is over the limit of 4 MiB");
        return NULL;
    }
    if (!tm_config_check(plain, error))
        return NULL;
    g_autoptr(GString) strict = tm_config_strict(plain);
    g_autoptr(cJSON) object = cJSON_ParseWithLength(strict->str, strict->len);
    if (cJSON_IsObject(object))
        return g_steal_pointer(&object);
    tm_set_error(error, EINVAL, "it is no JSON object");
    return NULL;
}
