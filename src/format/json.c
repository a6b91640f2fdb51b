#include "format/json.h"

#include "format/error.h"
#include "format/text.h"

#include <string.h>

enum { MAX_DEPTH = 128, MAX_SKIPPED = 16 << 20 };

static const char escape_letters[] = "\"\\bfnrt/";
static const char escaped_bytes[] = "\"\\\b\f\n\r\t/";

TmJson tm_json_begin(const char *text, size_t length)
{
    text = length ? text : "";
    return (TmJson){.start = text, .at = text, .end = text + length};
}

bool tm_json_refuse(TmJson *json, const char *problem)
{
    if (!json->problem)
        json->problem = problem;
    return false;
}

char tm_json_peek(TmJson *json)
{
    if (json->problem)
        return '\0';
    for (; json->at < json->end; json->at++)
        if (*json->at != ' ' && *json->at != '\n' && *json->at != '\r' && *json->at != '\t')
            return *json->at;
    return '\0';
}

static bool take(TmJson *json, char c)
{
    if (tm_json_peek(json) != c)
        return false;
    json->at++;
    return true;
}

bool tm_json_open(TmJson *json, char bracket)
{
    json->just_opened = true;
    return take(json, bracket) ||
           tm_json_refuse(json, bracket == '{' ? "expected a JSON object" : "expected a JSON list");
}

static bool next(TmJson *json, char closing)
{
    bool first = json->just_opened;
    json->just_opened = false;
    if (json->problem || take(json, closing))
        return false;
    return first || take(json, ',') || tm_json_refuse(json, "expected a comma or a closing bracket");
}

bool tm_json_member(TmJson *json, GString *key)
{
    return next(json, '}') && tm_json_string(json, key) &&
           (take(json, ':') || tm_json_refuse(json, "expected a colon"));
}

bool tm_json_element(TmJson *json)
{
    return next(json, ']');
}

/* Steps over the next character if it is in `set`. */
static bool accept(TmJson *json, const char *set)
{
    if (json->at == json->end || !*json->at || !strchr(set, *json->at))
        return false;
    json->at++;
    return true;
}

/* Reads uXXXX. */
static bool read_code_unit(TmJson *json, gunichar *unit)
{
    if (json->end - json->at < 5 || *json->at != 'u')
        return false;
    *unit = 0;
    for (int i = 1; i <= 4; i++) {
        int digit = g_ascii_xdigit_value(json->at[i]);
        if (digit < 0)
            return false;
        *unit = *unit << 4 | (gunichar)digit;
    }
    json->at += 5;
    return true;
}

/* Reads what follows a backslash. */
static bool read_escape(TmJson *json, GString *out)
{
    const char *letter = json->at < json->end && *json->at ? strchr(escape_letters, *json->at) : NULL;
    if (letter) {
        g_string_append_c(out, escaped_bytes[letter - escape_letters]);
        json->at++;
        return true;
    }
    gunichar c = 0;
    if (!read_code_unit(json, &c))
        return tm_json_refuse(json, "invalid escape in a string");
    if (c >= 0xD800 && c <= 0xDFFF) {
        gunichar low = 0;
        if (c >= 0xDC00 || !accept(json, "\\") || !read_code_unit(json, &low) || low < 0xDC00 || low > 0xDFFF)
            return tm_json_refuse(json, "half of a surrogate pair in a string");
        c = 0x10000 + ((c - 0xD800) << 10) + (low - 0xDC00);
    }
    if (c)
        g_string_append_unichar(out, c);
    else
        g_string_append(out, TM_NUL);
    return true;
}

bool tm_json_string(TmJson *json, GString *out)
{
    g_string_truncate(out, 0);
    if (!take(json, '"'))
        return tm_json_refuse(json, "expected a string in double quotes");
    for (;;) {
        const char *run = json->at;
        const char *at = run;
        unsigned seen = 0;
        while (at < json->end && (uint8_t)*at >= 0x20 && *at != '"' && *at != '\\')
            seen |= (uint8_t)*at++;
        g_string_append_len(out, run, at - run);
        if ((seen & 0x80) && !g_utf8_validate_len(run, (gsize)(at - run), &json->at))
            return tm_json_refuse(json, "invalid UTF-8");
        json->at = at;
        if (at == json->end || (uint8_t)*at < 0x20)
            return tm_json_refuse(json, "a string has no closing quote or holds a control character");
        json->at++;
        if (*at == '"')
            return true;
        if (!read_escape(json, out))
            return false;
    }
}

static bool accept_digits(TmJson *json)
{
    const char *first = json->at;
    while (json->at < json->end && g_ascii_isdigit(*json->at))
        json->at++;
    return json->at > first;
}

bool tm_json_uint(TmJson *json, uint64_t *out)
{
    bool leading_zero = tm_json_peek(json) == '0';
    const char *first = json->at;
    if (json->problem || !accept_digits(json) || (leading_zero && json->at - first > 1) ||
        accept(json, ".eE"))
        return tm_json_refuse(json, "expected a non-negative integer");
    *out = 0;
    for (const char *digit = first; digit < json->at; digit++)
        if (__builtin_mul_overflow(*out, 10, out) || __builtin_add_overflow(*out, *digit - '0', out))
            return tm_json_refuse(json, "an integer overflows 64 bits");
    return true;
}

static bool skip_scalar(TmJson *json)
{
    static const char *const words[] = {"true", "false", "null"};
    if (!g_ascii_isdigit(*json->at)) {
        for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
            size_t length = strlen(words[i]);
            if ((size_t)(json->end - json->at) >= length && memcmp(json->at, words[i], length) == 0) {
                json->at += length;
                return true;
            }
        }
        accept(json, "-");
    }
    if (!accept(json, "0") && !accept_digits(json))
        return false;
    if (accept(json, ".") && !accept_digits(json))
        return false;
    if (!accept(json, "eE"))
        return true;
    accept(json, "+-");
    return accept_digits(json);
}

static bool skip_value(TmJson *json, GString *scratch, const char *first, int depth)
{
    char c = tm_json_peek(json);
    if (json->at - first > MAX_SKIPPED)
        return tm_json_refuse(json, "a nested value is over the limit of 16 MiB");
    if (c == '"')
        return tm_json_string(json, scratch);
    if (c != '{' && c != '[')
        return (c && skip_scalar(json)) || tm_json_refuse(json, "expected a JSON value");
    if (depth == MAX_DEPTH)
        return tm_json_refuse(json, "brackets nest deeper than the limit of 128");
    tm_json_open(json, c);
    while (c == '{' ? tm_json_member(json, scratch) : tm_json_element(json))
        skip_value(json, scratch, first, depth + 1);
    return !json->problem;
}

bool tm_json_skip(TmJson *json)
{
    g_autoptr(GString) scratch = g_string_new(NULL);
    tm_json_peek(json);
    return skip_value(json, scratch, json->at, 0);
}

/* What people and programs write that looks like JSON and is not. */
static const char *likely_cause(const TmJson *json)
{
    if (json->at == json->end)
        return json->at == json->start ? " (it is empty)" : " (it ends early)";
    const char *before = json->at;
    while (before > json->start && g_ascii_isspace(before[-1]))
        before--;
    if ((*json->at == '}' || *json->at == ']') && before > json->start && before[-1] == ',')
        return " (JSON allows no trailing comma)";
    if (*json->at == '/' || *json->at == '#')
        return " (JSON allows no comments)";
    if (*json->at == 'N' || *json->at == 'I')
        return " (JSON has no NaN, Infinity or None)";
    return *json->at == '`' ? " (remove the Markdown fence)" : "";
}

bool tm_json_finish(TmJson *json, GError **error)
{
    tm_json_peek(json);
    if (json->at < json->end)
        tm_json_refuse(json, "text follows the JSON object");
    if (!json->problem)
        return true;
    return tm_fail(error, EINVAL, "%s at byte %td of the JSON text%s", json->problem, json->at - json->start,
                   likely_cause(json));
}

GBytes *tm_json_decode(GBytes *file, GError **error)
{
    size_t size = 0;
    const char *data = g_bytes_get_data(file, &size);
    if (size >= 3 && memcmp(data, "\xEF\xBB\xBF", 3) == 0)
        return g_bytes_new_from_bytes(file, 3, size - 3);
    if (size < 2 || (memcmp(data, "\xFF\xFE", 2) != 0 && memcmp(data, "\xFE\xFF", 2) != 0))
        return g_bytes_ref(file);

    char *text = g_convert(data, (gssize)size, "UTF-8", "UTF-16", NULL, &size, NULL);
    if (!text) {
        tm_set_error(error, EINVAL, "the text is marked as UTF-16 but is not; save it as UTF-8");
        return NULL;
    }
    return g_bytes_new_take(text, size);
}

void tm_json_quote(GString *out, const char *text)
{
    g_string_append_c(out, '"');
    for (; *text; text++) {
        if (tm_at_nul(text)) {
            g_string_append(out, "\\u0000");
            text++;
        } else if ((uint8_t)*text >= 0x20 && *text != '"' && *text != '\\') {
            g_string_append_c(out, *text);
        } else {
            const char *known = strchr(escaped_bytes, *text);
            /* With printf, a long run of these takes seconds. */
            if (known)
                g_string_append_len(out, (char[]){'\\', escape_letters[known - escaped_bytes]}, 2);
            else
                g_string_append_len(
                    out,
                    (char[]){'\\', 'u', '0', '0', *text < 16 ? '0' : '1', "0123456789abcdef"[*text & 15]}, 6);
        }
    }
    g_string_append_c(out, '"');
}
