#include "format/config.h"

#include "format/error.h"
#include "format/json.h"

#include <string.h>

enum { MAX_DEPTH = 128 };

#define STRING "\"(?:[^\"\\\\]++|\\\\.)*+\""

/* Each pattern also matches any other string, so that it never starts inside one. */
static GString *rewrite(const char *pattern, GBytes *text, const char *replacement)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW | G_REGEX_DOTALL, 0, NULL);
    gsize size = 0;
    const char *data = g_bytes_get_data(text, &size);
    GString *out = g_string_new(NULL);
    g_autoptr(GMatchInfo) match = NULL;
    int done = 0;
    for (g_regex_match_full(regex, data, (gssize)size, 0, 0, &match, NULL); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        int start = -1;
        int end = -1;
        if (!g_match_info_fetch_pos(match, 1, &start, &end) || start < 0)
            continue;
        g_string_append(g_string_append_len(out, data + done, start - done), replacement);
        done = end;
    }
    return g_string_append_len(out, data + done, (gssize)size - done);
}

GString *tm_config_strict(GBytes *text)
{
    g_autoptr(GBytes) half = g_string_free_to_bytes(rewrite("(NaN)|" STRING, text, "0.0"));
    return rewrite("(Infinity)|" STRING, half, "1.000000");
}

bool tm_config_check(GBytes *text, GError **error)
{
    gsize size = 0;
    const char *data = g_bytes_get_data(text, &size);
    TmJson plain = tm_json_begin(data, size);
    tm_json_skip(&plain);
    if (tm_json_finish(&plain, NULL))
        return true;
    g_autoptr(GString) strict = tm_config_strict(text);
    if (strict->len > 0 && strchr("\xEF\xFE\xFF", strict->str[0]))
        return tm_fail(error, EINVAL,
                       "it has a byte-order mark, which loaders refuse; save it as plain UTF-8");
    TmJson json = tm_json_begin(strict->str, strict->len);
    tm_json_skip(&json);
    return tm_json_finish(&json, error);
}

/* NULL if that changes nothing. */
static GString *set_value(const char *pattern, GBytes *text, const char *value)
{
    g_autoptr(GString) out = rewrite(pattern, text, value);
    g_autoptr(GBytes) changed = g_bytes_new_static(out->str, out->len);
    return g_bytes_equal(changed, text) ? NULL : g_steal_pointer(&out);
}

GString *tm_config_set_dtype(GBytes *text, const TmDtype *type)
{
    return set_value("\"(?:torch_)?dtype\"\\s*:\\s*\"(?:torch\\.)?(b?float(?:16|32|64))\"|" STRING, text,
                     type->numpy_name);
}

GString *tm_config_set_weights(GBytes *text, const char *name)
{
    g_autoptr(GString) quoted = g_string_new(NULL);
    tm_json_quote(quoted, name);
    return set_value("\"" TM_WEIGHTS_KEY "\"\\s*:\\s*(" STRING ")|" STRING, text, quoted->str);
}

bool tm_config_is_quantization(const char *key)
{
    return strcmp(key, "compression_config") == 0 || strcmp(key, "quantization") == 0 ||
           g_str_has_prefix(key, "quantization_") || g_str_has_prefix(key, "quantize_") ||
           g_str_has_suffix(key, "quant_config") || g_str_has_suffix(key, "_quantization_config");
}

/* Appends the object at the cursor without those members, in itself and in the objects within. */
static void copy_without(TmJson *json, const char *text, int depth, GString *out)
{
    g_autoptr(GString) key = g_string_new(NULL);
    tm_json_open(json, '{');
    g_string_append_c(out, '{');
    bool any = false;
    const char *start = json->at;
    for (; tm_json_member(json, key); start = json->at) {
        bool object = tm_json_peek(json) == '{';
        if (object && tm_config_is_quantization(key->str)) {
            tm_json_skip(json);
            continue;
        }
        /* The first that stays does without its comma. */
        const char *comma = start + strspn(start, " \t\r\n");
        start = !any && *comma == ',' ? comma + 1 : start;
        any = true;
        if (!object || depth == MAX_DEPTH)
            tm_json_skip(json);
        g_string_append_len(out, text + (start - json->start), json->at - start);
        if (object && depth < MAX_DEPTH)
            copy_without(json, text, depth + 1, out);
    }
    g_string_append_len(out, text + (start - json->start), json->at - start);
}

static GString *unquantized(GBytes *text)
{
    g_autoptr(GString) strict = tm_config_strict(text);
    const char *data = g_bytes_get_data(text, NULL);
    TmJson json = tm_json_begin(strict->str, strict->len);
    if (tm_json_peek(&json) != '{')
        return NULL;
    g_autoptr(GString) out = g_string_new_len(data, json.at - json.start);
    copy_without(&json, data, 0, out);
    g_string_append_len(out, data + (json.at - json.start), json.end - json.at);
    return tm_json_finish(&json, NULL) && out->len < strict->len ? g_steal_pointer(&out) : NULL;
}

/* Where it does not say, the default of its class might be to tie. */
static GString *untied(GBytes *text)
{
    GString *edited = set_value("\"tie_word_embeddings\"\\s*:\\s*(true)|" STRING, text, "false");
    bool says = memmem(g_bytes_get_data(text, NULL), g_bytes_get_size(text), "\"tie_word_embeddings\"",
                       strlen("\"tie_word_embeddings\""));
    return edited || says ? edited
                          : set_value("^\\s*(\\{)(?=\\s*\")", text, "{\n  \"tie_word_embeddings\": false,");
}

/* It takes `edited`, which may be NULL. */
static void adopt(GBytes **text, GString *edited, const char *note, GPtrArray *notes)
{
    if (!edited)
        return;
    g_bytes_unref(*text);
    *text = g_string_free_to_bytes(edited);
    if (notes)
        g_ptr_array_add(notes, g_strdup(note));
}

GBytes *tm_config_revise(GBytes *text, TmRevision revision, GPtrArray *notes)
{
    GBytes *result = g_bytes_ref(text);
    if (revision.plain)
        adopt(&result, unquantized(result), "quantization removed", notes);
    if (revision.untied)
        adopt(&result, untied(result), "tie_word_embeddings set to false", notes);
    if (revision.vocabulary) {
        g_autofree char *pattern = g_strdup_printf(
            "\"vocab_size\"\\s*:\\s*(%" G_GUINT64_FORMAT ")\\b|" STRING, revision.old_vocabulary);
        g_autofree char *size = g_strdup_printf("%" G_GUINT64_FORMAT, revision.vocabulary);
        g_autofree char *note = g_strconcat("vocab_size set to ", size, NULL);
        adopt(&result, set_value(pattern, result, size), note, notes);
    }
    return result;
}
