#include "format/cjson.h"

#include "format/json.h"
#include "format/text.h"

cJSON *tm_json_text(const char *text)
{
    g_auto(GStrv) pieces = g_strsplit(text, TM_NUL, 0);
    for (char **piece = pieces; *piece; piece++) {
        g_autofree char *given = *piece;
        *piece = g_utf8_make_valid(given, -1);
    }
    g_autofree char *valid = g_strjoinv(TM_NUL, pieces);
    g_autoptr(GString) literal = g_string_new(NULL);
    tm_json_quote(literal, valid);
    return cJSON_CreateRaw(literal->str);
}

cJSON *tm_json_count(uint64_t count)
{
    g_autofree char *digits = g_strdup_printf("%" G_GUINT64_FORMAT, count);
    return cJSON_CreateRaw(digits);
}

cJSON *tm_json_shape(const uint64_t *dims, size_t rank)
{
    cJSON *shape = cJSON_CreateArray();
    for (size_t i = 0; i < rank; i++)
        cJSON_AddItemToArray(shape, tm_json_count(dims[i]));
    return shape;
}

cJSON *tm_json_valid(const char *value)
{
    if (!value)
        return cJSON_CreateNull();
    g_autofree char *valid = g_utf8_make_valid(value, -1);
    return cJSON_CreateString(valid);
}
