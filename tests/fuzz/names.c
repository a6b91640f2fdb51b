/* Every legal name has a safe path that leads back to it, and every path has a legal name. */
#include "format/names.h"
#include "format/json.h"
#include "format/metadata.h"
#include "format/text.h"
#include "fuzz.h"

#include <limits.h>

static void check_name(const char *name, bool tree)
{
    g_auto(TmNames) names = {0};
    tm_names_init(&names, tree);
    g_autoptr(GString) path = g_string_new(NULL);
    tm_names_append_path(&names, name, path);
    g_assert(path->len < PATH_MAX && g_utf8_validate(path->str, -1, NULL));
    for (const char *at = path->str; *at; at++)
        g_assert(!tm_control_length(at));
    g_auto(GStrv) components = g_strsplit(path->str, "/", 0);
    for (char **each = components; *each; each++) {
        g_assert(**each && **each != '.' && strlen(*each) <= NAME_MAX &&
                 strcmp(*each, TM_METADATA_FILE) != 0);
        /* Our files end in small letters, so a folder named x.NPY is in the way of none. */
        g_assert(each[1] ? !g_str_has_suffix(*each, TM_NPY_SUFFIX) : tm_names_is_tensor(*each));
    }
    g_autofree char *back = tm_names_from_path(&names, path->str, NULL);
    g_assert(strcmp(name, TM_METADATA_KEY) == 0 ? !back : g_strcmp0(back, name) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    g_autofree char *path = g_strconcat(text ? text : "", TM_NPY_SUFFIX, NULL);
    for (int tree = 0; tree < 2; tree++) {
        if (text && g_utf8_validate(text, -1, NULL))
            check_name(text, tree);
        g_auto(TmNames) names = {0};
        tm_names_init(&names, tree);
        g_autofree char *name = tm_names_from_path(&names, path, NULL);
        if (!name)
            continue;
        g_autoptr(GString) quoted = g_string_new(NULL);
        g_autoptr(GString) read = g_string_new(NULL);
        tm_json_quote(quoted, name);
        TmJson json = tm_json_begin(quoted->str, quoted->len);
        g_assert(tm_json_string(&json, read) && strcmp(read->str, name) == 0);
        check_name(name, tree);
    }
    return 0;
}
