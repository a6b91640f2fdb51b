#include "remote/state.h"

#include <string.h>
#include <sys/stat.h>

static bool enter_name(TmSite *site, const char *name)
{
    for (const char *start = name, *end = NULL; start; start = *end ? end + 1 : NULL) {
        end = strchrnul(start, '/');
        g_autofree char *folder = g_strndup(name, (gsize)(start - name) - (start > name));
        if (g_hash_table_contains(site->objects, folder))
            return false;
        GHashTable *names = g_hash_table_lookup(site->folders, folder);
        if (!names) {
            names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
            g_hash_table_insert(site->folders, g_steal_pointer(&folder), names);
        }
        g_hash_table_add(names, g_strndup(start, (gsize)(end - start)));
    }
    return true;
}

TmObject *tm_object_add(TmSite *site, const char *name, uint64_t size)
{
    if (g_hash_table_contains(site->objects, name) || g_hash_table_contains(site->folders, name) ||
        (site->hub && !enter_name(site, name)))
        return NULL;
    TmObject *object = g_new(TmObject, 1);
    char *path = g_strconcat(site->root, "/", name, NULL);
    *object = (TmObject){site, path, path + strlen(site->root) + 1, .mode = S_IFREG | (0644 & site->readers),
                         .size = size};
    g_hash_table_insert(site->objects, object->name, object);
    return object;
}

void tm_object_free(gpointer data)
{
    TmObject *object = data;
    g_clear_pointer(&object->starts, g_array_unref);
    tm_ranges_clear(&object->served);
    tm_digest_clear(&object->digest);
    g_free(object->validator);
    g_free(object->location);
    g_free(object->spelling);
    g_free(object->oid);
    g_free(object->sha256);
    g_free(object->path);
    g_free(object);
}
