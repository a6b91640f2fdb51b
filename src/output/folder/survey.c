#include "output/folder/survey.h"

#include "source/discover.h"

bool tm_stamp_path(const char *path, uint64_t *stamp, GError **error)
{
    struct stat st;
    *stamp = 0;
    if (stat(path, &st) != 0)
        return errno == ENOENT || errno == ELOOP || tm_fail_errno(error, "%s", path);
    *stamp = tm_stamp(&st);
    return true;
}

static bool collect(const char *root, const char *below, int depth, GPtrArray *paths, GError **error)
{
    g_autofree char *folder = g_build_filename(root, below, NULL);
    g_autoptr(GError) problem = NULL;
    g_autoptr(GPtrArray) names = tm_list_folder(folder, &problem);
    if (!names)
        return problem->code == ENOENT || problem->code == ENOTDIR ||
               (depth > 0 && problem->code != EMFILE) ||
               tm_fail(error, problem->code, "%s", problem->message);
    for (guint i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        g_autofree char *path = g_build_filename(below, name, NULL);
        if (tm_is_checkpoint_name(name))
            g_ptr_array_add(paths, g_steal_pointer(&path));
        else if (name[0] != '.' && depth < TM_SEARCH_DEPTH && !collect(root, path, depth + 1, paths, error))
            return false;
    }
    return true;
}

GPtrArray *tm_folder_checkpoint_files(const char *folder, GError **error)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    return collect(folder, "", 0, paths, error) ? g_steal_pointer(&paths) : NULL;
}

bool tm_folder_stamp(const char *folder, GHashTable *except, uint64_t *stamp, GError **error)
{
    *stamp = 0;
    g_autoptr(GPtrArray) paths = tm_folder_checkpoint_files(folder, error);
    for (guint i = 0; paths && i < paths->len; i++) {
        const char *path = paths->pdata[i];
        if (except && g_hash_table_contains(except, path))
            continue;
        g_autofree char *file = g_build_filename(folder, path, NULL);
        uint64_t one = 0;
        if (!tm_stamp_path(file, &one, error))
            return false;
        *stamp += one;
    }
    return paths != NULL;
}
