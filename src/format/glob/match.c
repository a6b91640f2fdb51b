#include "format/glob/match.h"

#include <fnmatch.h>
#include <glib.h>
#include <string.h>

enum { MAX_DIGITS = 9, MAX_BRACES = 256 };

/* `start` is a pattern whose braces have been dealt with, and `rest` follows it. */
static bool matches(const char *start, const char *rest, const char *name);

/* The first of these characters that no backslash or inner pair of braces hides, or the end. */
static const char *find_outer(const char *text, const char *wanted)
{
    for (int depth = 0; *text && (depth || !strchr(wanted, *text)); text++) {
        depth += (*text == '{') - (depth && *text == '}');
        text += *text == '\\' && text[1];
    }
    return text;
}

static bool matches_list(const char *start, const char *items, const char *rest, const char *name)
{
    for (const char *end = NULL; !end || *end; items = end + 1) {
        end = find_outer(items, ",");
        g_autofree char *chosen = g_strdup_printf("%.*s%s", (int)(end - items), items, rest);
        if (matches(start, chosen, name))
            return true;
    }
    return false;
}

/* A range may be huge, so the numbers that are tried are the name's. `parts` are FIRST, LAST and perhaps
 * STEP. */
static bool matches_range(const char *start, char **parts, const char *rest, const char *name)
{
    gint64 first = g_ascii_strtoll(parts[0], NULL, 10);
    gint64 last = g_ascii_strtoll(parts[1], NULL, 10);
    gint64 step = parts[2] ? MAX(g_ascii_strtoll(parts[2], NULL, 10), 1) : 1;
    bool padded = (parts[0][0] == '0' && parts[0][1]) || (parts[1][0] == '0' && parts[1][1]);
    size_t width = padded ? MAX(strlen(parts[0]), strlen(parts[1])) : 0;
    g_autoptr(GHashTable) tried = g_hash_table_new(NULL, NULL);
    for (const char *digits = name; *digits; digits++) {
        gint64 value = 0;
        for (size_t length = 1; length <= MAX_DIGITS && g_ascii_isdigit(digits[length - 1]); length++) {
            value = value * 10 + g_ascii_digit_value(digits[length - 1]);
            if ((padded ? length != width : length > 1 && *digits == '0') || value < MIN(first, last) ||
                value > MAX(first, last) || (value - first) % step != 0 ||
                !g_hash_table_add(tried, GINT_TO_POINTER(value)))
                continue;
            g_autofree char *longer = g_strdup_printf("%s%.*s", start, (int)length, digits);
            if (matches(longer, rest, name))
                return true;
        }
    }
    return false;
}

static bool is_range(char **parts)
{
    guint count = 0;
    while (parts[count] && *parts[count] && strlen(parts[count]) <= MAX_DIGITS &&
           strspn(parts[count], G_CSET_DIGITS) == strlen(parts[count]))
        count++;
    return !parts[count] && (count == 2 || count == 3);
}

static bool matches(const char *start, const char *rest, const char *name)
{
    const char *open = find_outer(rest, "{");
    const char *close = *open ? find_outer(open + 1, "}") : open;
    g_autofree char *before = g_strdup_printf("%s%.*s", start, (int)((*close ? open : close) - rest), rest);
    g_autofree char *begun = g_strconcat(before, *close ? "*" : "", NULL);
    if (fnmatch(begun, name, 0) != 0)
        return false;
    if (!*close)
        return true;
    g_autofree char *inner = g_strndup(open + 1, (gsize)(close - open - 1));
    g_auto(GStrv) parts = g_strsplit(inner, "..", 4);
    if (is_range(parts))
        return matches_range(before, parts, close + 1, name);
    return *find_outer(inner, ",") && matches_list(before, inner, close + 1, name);
}

/* Each brace may take the search a level deeper. */
static bool has_few_braces(const char *glob)
{
    size_t count = 0;
    for (const char *open = strchr(glob, '{'); open; open = strchr(open + 1, '{'))
        count++;
    return count > 0 && count <= MAX_BRACES;
}

bool tm_glob_matches(const char *glob, const char *name)
{
    return strcmp(glob, name) == 0 || fnmatch(glob, name, 0) == 0 ||
           (has_few_braces(glob) && matches("", glob, name));
}

bool tm_any_glob_matches(char *const *globs, const char *name)
{
    while (globs && *globs && !tm_glob_matches(*globs, name))
        globs++;
    return globs && *globs;
}
