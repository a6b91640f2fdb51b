#include "format/config.h"

#include "format/error.h"
#include "format/json.h"

#include <string.h>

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

bool tm_config_check(GBytes *text, GError **error)
{
    g_autoptr(GString) strict = rewrite("(NaN|Infinity)|" STRING, text, "0");
    if (strict->len > 0 && strchr("\xEF\xFE\xFF", strict->str[0]))
        return tm_fail(error, EINVAL,
                       "it has a byte-order mark, which loaders refuse; save it as plain UTF-8");
    TmJson json = tm_json_begin(strict->str, strict->len);
    tm_json_skip(&json);
    return tm_json_finish(&json, error);
}

GString *tm_config_set_dtype(GBytes *text, const TmDtype *type)
{
    g_autoptr(GString) out =
        rewrite("\"(?:torch_)?dtype\"\\s*:\\s*\"(?:torch\\.)?(b?float(?:16|32|64))\"|" STRING, text,
                type->numpy_name);
    g_autoptr(GBytes) changed = g_bytes_new_static(out->str, out->len);
    return g_bytes_equal(changed, text) ? NULL : g_steal_pointer(&out);
}
