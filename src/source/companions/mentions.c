#include "source/companions/mentions.h"

#include "format/config.h"
#include "format/json.h"
#include "io/file.h"
#include "source/store.h"

#include <string.h>

#define LANGUAGE_MODEL "language_model/"

enum { MAX_TEXT = 64 << 20, MAX_DEPTH = 16 };

typedef struct {
    const TmMentions *mentions;
    const char *folder;
    GPtrArray *code; /* the paths of the Python files that are still to be read */
} Reader;

/* Returns whether that is news. */
static bool name_path(const Reader *reader, const char *name, const char *suffix)
{
    char *path = g_strconcat(reader->folder, name, suffix, NULL);
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
        g_hash_table_add(reader->mentions->ways, g_strndup(path, (gsize)(slash + 1 - path)));
    return g_hash_table_add(reader->mentions->named, path);
}

/* `module` is dotted, as Python spells it. */
static void name_module(const Reader *reader, const char *module)
{
    if (!g_regex_match_simple("^[\\w-]+(\\.[\\w-]+)*$", module, G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0))
        return;
    g_autofree char *path = g_strdelimit(g_strdup(module), ".", '/');
    for (const char *const *suffix = (const char *const[]){".py", "/__init__.py", NULL}; *suffix; suffix++)
        if (name_path(reader, path, *suffix))
            g_ptr_array_add(reader->code, g_strconcat(reader->folder, path, *suffix, NULL));
}

static void name_class(const Reader *reader, const char *reference)
{
    const char *dot = strrchr(reference, '.');
    g_autofree char *module = g_strndup(reference, dot ? (gsize)(dot - reference) : 0);
    /* The code of REPOSITORY--module.Class is mostly in this folder too. */
    const char *dashes = g_strrstr(module, "--");
    name_module(reader, dashes ? dashes + 2 : module);
}

/* Names the classes under `auto_map` and under a custom pipeline's `impl`, in nested configs too. */
static void read_classes(const Reader *reader, TmJson *json, bool wanted, int depth)
{
    g_autoptr(GString) text = g_string_new(NULL);
    char first = tm_json_peek(json);
    if (first == '"' && wanted && tm_json_string(json, text))
        name_class(reader, text->str);
    else if (first == '[' && wanted && depth < MAX_DEPTH)
        for (tm_json_open(json, '['); tm_json_element(json);)
            read_classes(reader, json, true, depth + 1);
    else if (first == '{' && depth < MAX_DEPTH)
        for (tm_json_open(json, '{'); tm_json_member(json, text);)
            read_classes(reader, json,
                         wanted || strcmp(text->str, "auto_map") == 0 || strcmp(text->str, "impl") == 0,
                         depth + 1);
    else
        tm_json_skip(json);
}

/* sentence-transformers' list of {"path": ..., "type": ...}. */
static void read_modules(const Reader *reader, TmJson *json)
{
    g_autoptr(GString) key = g_string_new(NULL);
    for (tm_json_open(json, '['); tm_json_element(json);) {
        g_autoptr(GString) folder = g_string_new(NULL);
        g_autoptr(GString) type = g_string_new("Transformer");
        for (tm_json_open(json, '{'); tm_json_member(json, key);) {
            if (strcmp(key->str, "path") == 0 || strcmp(key->str, "type") == 0)
                tm_json_string(json, key->str[0] == 'p' ? folder : type);
            else
                tm_json_skip(json);
        }
        name_class(reader, type->str);
        if (folder->len && !g_str_has_suffix(folder->str, "/"))
            g_string_append_c(folder, '/');
        if (folder->len)
            name_path(reader, folder->str, "");
        g_hash_table_insert(reader->mentions->modules, g_strconcat(reader->folder, folder->str, NULL),
                            GINT_TO_POINTER(g_str_has_suffix(type->str, "Transformer")));
    }
}

/* diffusers' object of [module, class] for each component, and for a pipeline that has code of its own. */
static void read_components(const Reader *reader, TmJson *json)
{
    g_autoptr(GString) key = g_string_new(NULL);
    g_autoptr(GString) module = g_string_new(NULL);
    for (tm_json_open(json, '{'); tm_json_member(json, key);) {
        if (tm_json_peek(json) != '[') {
            tm_json_skip(json);
            continue;
        }
        name_path(reader, key->str, "/");
        for (tm_json_open(json, '['); tm_json_element(json);) {
            if (tm_json_peek(json) == '"' && tm_json_string(json, module))
                name_module(reader, module->str);
            else
                tm_json_skip(json);
        }
    }
}

/* Bark's object of voices, each with the paths of its arrays. */
static void read_voices(const Reader *reader, TmJson *json, int depth)
{
    g_autoptr(GString) text = g_string_new(NULL);
    char first = tm_json_peek(json);
    if (first == '{' && depth < MAX_DEPTH)
        for (tm_json_open(json, '{'); tm_json_member(json, text);)
            read_voices(reader, json, depth + 1);
    else if (first != '"')
        tm_json_skip(json);
    else if (tm_json_string(json, text) && g_str_has_suffix(text->str, ".npy"))
        name_path(reader, text->str, "");
}

/* The decoder of a speech model has its alphabet beside a folder of n-grams. */
static void name_language_model(const Reader *reader)
{
    g_autofree char *folder = g_build_filename(reader->mentions->root, reader->folder, LANGUAGE_MODEL, NULL);
    g_autoptr(GPtrArray) names = tm_store_list(folder, NULL);
    name_path(reader, LANGUAGE_MODEL, "");
    for (guint i = 0; names && i < names->len; i++)
        if (g_regex_match_simple("^[^.].*\\.(bin|binary|arpa)$", names->pdata[i], G_REGEX_RAW, 0))
            name_path(reader, LANGUAGE_MODEL, names->pdata[i]);
}

/* Leaves *text NULL if there is no such file for a loader to read. */
static bool read_text(const TmMentions *mentions, const char *path, GBytes **text, GError **error)
{
    g_autofree char *whole = g_build_filename(mentions->root, path, NULL);
    g_autoptr(GError) why = NULL;
    *text = tm_store_read(whole, MAX_TEXT, "over the limit of 64 MiB for a config or a module", &why);
    return *text || why->code == ENOENT || why->code == ENOTDIR || why->code == EACCES ||
           why->code == ELOOP || why->code == EINVAL || why->code == ENAMETOOLONG ||
           tm_fail(error, why->code, "%s", why->message);
}

/* The first group of each match. */
static GPtrArray *find_all(const char *pattern, const char *text)
{
    GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW | G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(regex, text, 0, &match); g_match_info_matches(match); g_match_info_next(match, NULL))
        g_ptr_array_add(found, g_match_info_fetch(match, 1));
    return found;
}

/* Code names its relative imports, and a tokenizer's code its vocabulary. */
static void read_code(const Reader *reader, const char *text)
{
    g_autoptr(GPtrArray) imports = find_all("^[ \\t]*(?:from|import)[ \\t]+\\.(\\w[\\w.]*)", text);
    for (guint i = 0; i < imports->len; i++)
        name_module(reader, imports->pdata[i]);
    g_autoptr(GPtrArray) lists = find_all("^[ \\t]*from[ \\t]+\\.[ \\t]+import[ \\t]+(\\([^)]*|.*)", text);
    for (guint i = 0; i < lists->len; i++) {
        g_autoptr(GPtrArray) words = find_all("(\\w+)", lists->pdata[i]);
        for (guint j = 0; j < words->len; j++)
            name_module(reader, words->pdata[j]);
    }
    g_autoptr(GPtrArray) tables = find_all("(?i)\\bvocab_files_names\\b[^=\\n]{0,80}=\\s*\\{([^}]*)", text);
    for (guint i = 0; i < tables->len; i++) {
        g_autoptr(GPtrArray) files = find_all(":\\s*[\"'](?:\\./)?(\\w[\\w.-]*)[\"']", tables->pdata[i]);
        for (guint j = 0; j < files->len; j++)
            name_path(reader, files->pdata[j], "");
    }
}

static bool follow_code(const TmMentions *mentions, GPtrArray *code, GError **error)
{
    for (guint i = 0; i < code->len; i++) {
        const char *path = code->pdata[i];
        const char *slash = strrchr(path, '/');
        g_autofree char *folder = g_strndup(path, slash ? (gsize)(slash + 1 - path) : 0);
        g_autoptr(GBytes) text = NULL;
        if (!read_text(mentions, path, &text, error))
            return false;
        if (text && g_bytes_get_size(text))
            read_code(&(Reader){mentions, folder, code}, g_bytes_get_data(text, NULL));
    }
    return true;
}

bool tm_mentions_read(const TmMentions *mentions, const char *folder, const char *name, GError **error)
{
    bool modules = strcmp(name, "modules.json") == 0;
    bool components = g_str_has_suffix(name, "model_index.json");
    bool voices = strcmp(name, "speaker_embeddings_path.json") == 0;
    if (strcmp(name, "alphabet.json") == 0)
        name_language_model(&(Reader){mentions, folder, NULL});
    if (!modules && !components && !voices && !g_str_has_suffix(name, "config.json"))
        return true;
    g_autofree char *path = g_strconcat(folder, name, NULL);
    g_autoptr(GBytes) file = NULL;
    if (!read_text(mentions, path, &file, error))
        return false;
    g_autoptr(GBytes) decoded = file ? tm_json_decode(file, NULL) : NULL;
    if (!decoded || g_bytes_get_size(decoded) == 0)
        return true;
    g_autoptr(GString) text = tm_config_strict(decoded);
    TmJson json = tm_json_begin(text->str, text->len);
    g_autoptr(GPtrArray) code = g_ptr_array_new_with_free_func(g_free);
    const Reader reader = {mentions, folder, code};
    if (modules)
        read_modules(&reader, &json);
    else if (components)
        read_components(&reader, &json);
    else if (voices)
        read_voices(&reader, &json, 0);
    else
        read_classes(&reader, &json, false, 0);
    return follow_code(mentions, code, error);
}
