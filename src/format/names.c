#include "format/names.h"

#include "format/error.h"
#include "format/metadata.h"
#include "format/text.h"

#include <string.h>

enum {
    SUFFIX_LENGTH = sizeof TM_NPY_SUFFIX - 1,
    MAX_COMPONENT = 255,
    KEPT_BYTES = 200,
    HASH_DIGITS = 32,
    /* A name past either of these becomes one file, so that its path stays under PATH_MAX. */
    MAX_FOLDERS = 64,
    MAX_SPLIT_NAME = 1024,
};

#define SHORTENED "%~"
#define EMPTY "%"

void tm_names_init(TmNames *names, bool tree)
{
    names->separator = tree ? '.' : '/';
    names->shortened = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

void tm_names_clear(TmNames *names)
{
    g_clear_pointer(&names->shortened, g_hash_table_unref);
}

/* The byte that the escape at `at` stands for, or -1 if it is none that we ever write. */
static int escaped_byte(const char *at, const char *end)
{
    if (end - at < 3 || at[0] != '%' || !g_ascii_isxdigit(at[1]) || !g_ascii_isxdigit(at[2]) ||
        g_ascii_islower(at[1]) || g_ascii_islower(at[2]))
        return -1;
    int byte = g_ascii_xdigit_value(at[1]) * 16 + g_ascii_xdigit_value(at[2]);
    bool ours = byte < 0x20 || (byte >= 0x7F && byte <= 0x9F) || byte == 0xC2 || strchr("%./", byte);
    return ours ? byte : -1;
}

/* The dot that would make a folder look like one of our files, or NULL. */
static const char *misleading_dot(const char *text, size_t length)
{
    if (length >= SUFFIX_LENGTH && memcmp(text + length - SUFFIX_LENGTH, TM_NPY_SUFFIX, SUFFIX_LENGTH) == 0)
        return text + length - SUFFIX_LENGTH;
    if (length == strlen(TM_METADATA_FILE) && memcmp(text, TM_METADATA_FILE, length) == 0)
        return text + strlen(TM_METADATA_KEY);
    return NULL;
}

/* How many bytes at `at` need escaping. */
static size_t unsafe_length(const char *at, const char *text, const char *end)
{
    if (*at == '%')
        return end - text == 1 || (at + 1 < end && at[1] == '~') || escaped_byte(at, end) >= 0;
    if (*at == '/' || (*at == '.' && at == text))
        return 1;
    return *at >= ' ' && *at <= '~' ? 0 : tm_control_length(at);
}

static void append_escaped(GString *out, const char *text, size_t length, bool folder)
{
    const char *end = text + length;
    const char *dot = folder ? misleading_dot(text, length) : NULL;
    const char *run = text;
    for (const char *at = text; at < end;) {
        size_t unsafe = dot && at == dot ? 1 : unsafe_length(at, text, end);
        if (!unsafe) {
            at++;
            continue;
        }
        g_string_append_len(out, run, at - run);
        if (tm_at_nul(at))
            g_string_append(out, "%00");
        else
            for (size_t i = 0; i < unsafe; i++)
                g_string_append_printf(out, "%%%02X", (uint8_t)at[i]);
        run = at += unsafe;
    }
    g_string_append_len(out, run, end - run);
    if (length == 0)
        g_string_append(out, EMPTY);
}

static void append_component(TmNames *names, GString *path, const char *text, size_t length, bool folder)
{
    size_t start = path->len;
    append_escaped(path, text, length, folder);
    if (path->len - start + (folder ? 0 : SUFFIX_LENGTH) <= MAX_COMPONENT)
        return;
    size_t cut = start + KEPT_BYTES;
    while ((path->str[cut] & 0xC0) == 0x80)
        cut--;
    g_autofree char *hash = g_compute_checksum_for_data(G_CHECKSUM_SHA256, (const guchar *)text, length);
    g_string_append_len(g_string_append(g_string_truncate(path, cut), SHORTENED), hash, HASH_DIGITS);
    g_hash_table_replace(names->shortened, g_strdup(path->str + start), g_strndup(text, length));
}

static bool splits(const TmNames *names, const char *name)
{
    unsigned folders = 0;
    for (const char *at = name; (at = strchr(at, names->separator)); at++)
        folders++;
    return folders > 0 && folders <= MAX_FOLDERS && strlen(name) <= MAX_SPLIT_NAME;
}

void tm_names_append_path(TmNames *names, const char *name, GString *path)
{
    if (splits(names, name)) {
        for (const char *end; (end = strchr(name, names->separator)); name = end + 1) {
            append_component(names, path, name, (size_t)(end - name), true);
            g_string_append_c(path, '/');
        }
    }
    append_component(names, path, name, strlen(name), false);
    g_string_append(path, TM_NPY_SUFFIX);
}

bool tm_names_is_litter(const char *file_name)
{
    return g_str_has_prefix(file_name, "._") || g_ascii_strcasecmp(file_name, ".DS_Store") == 0 ||
           g_ascii_strcasecmp(file_name, "Thumbs.db") == 0;
}

bool tm_names_is_tensor(const char *file_name)
{
    return strlen(file_name) > SUFFIX_LENGTH && tm_has_extension(file_name, TM_NPY_SUFFIX);
}

static bool valid_name(const char *name)
{
    while (!g_utf8_validate(name, -1, &name)) {
        if (!tm_at_nul(name))
            return false;
        name += strlen(TM_NUL);
    }
    return true;
}

/* A component counts as escaped only if it is exactly what we would have written. */
static void append_unescaped(const TmNames *names, GString *name, const char *component, bool folder)
{
    if (!strchr(component, '%')) {
        g_string_append(name, component);
        return;
    }
    const char *original = g_hash_table_lookup(names->shortened, component);
    if (original) {
        g_string_append(name, original);
        return;
    }
    g_autoptr(GString) text = g_string_new(NULL);
    const char *end = strcmp(component, EMPTY) == 0 ? component : component + strlen(component);
    for (const char *at = component; at < end;) {
        int byte = escaped_byte(at, end);
        if (byte == 0)
            g_string_append(text, TM_NUL);
        else
            g_string_append_c(text, byte < 0 ? *at : (char)byte);
        at += byte < 0 ? 1 : 3;
    }
    g_autoptr(GString) again = g_string_new(NULL);
    append_escaped(again, text->str, text->len, folder);
    g_string_append(name,
                    strcmp(again->str, component) == 0 && valid_name(text->str) ? text->str : component);
}

char *tm_names_from_path(const TmNames *names, const char *path, GError **error)
{
    if (!g_utf8_validate(path, -1, NULL)) {
        tm_set_error(error, EINVAL, "the name is not valid UTF-8");
        return NULL;
    }
    g_autofree char *stem = g_strndup(path, strlen(path) - SUFFIX_LENGTH);
    g_autoptr(GString) name = g_string_new(NULL);
    char *component = stem;
    for (char *slash; (slash = strchr(component, '/')); component = slash + 1) {
        *slash = '\0';
        append_unescaped(names, name, component, true);
        g_string_append_c(name, names->separator);
    }
    append_unescaped(names, name, component, false);
    if (strcmp(name->str, TM_METADATA_KEY) == 0) {
        tm_set_error(error, EINVAL, "SafeTensors reserves the name " TM_METADATA_KEY);
        return NULL;
    }
    return g_string_free(g_steal_pointer(&name), FALSE);
}
