#include "output/folder/swap_v1.h"

#include "io/file.h"

#include <string.h>
#include <unistd.h>

#define HELD "folder.held"
#define STALE "folder.stale" /* the names to delete, each ended by a NUL */

static bool move_in_new(const char *next, const char *held, GError **error)
{
    g_autoptr(GPtrArray) names = tm_list_folder(next, error);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *from = g_build_filename(next, names->pdata[i], NULL);
        g_autofree char *to = g_build_filename(held, names->pdata[i], NULL);
        if (!tm_rename(from, to, error))
            return false;
    }
    return names != NULL;
}

static bool delete_stale(const char *list, const char *held, GError **error)
{
    g_autoptr(TmFile) file = tm_file_open(list, error);
    g_autofree char *names = file ? g_malloc0(tm_file_size(file) + 1) : NULL;
    if (!file || !tm_file_read(file, names, tm_file_size(file), 0, error))
        return false;
    for (const char *name = names; name < names + tm_file_size(file); name += strlen(name) + 1) {
        g_autofree char *path = g_build_filename(held, name, NULL);
        if (!strchr(name, '/') && unlink(path) != 0 && errno != ENOENT)
            return tm_fail_errno(error, "cannot remove %s", path);
    }
    return true;
}

/* Every step can be repeated. */
bool tm_swap_v1_settle(const TmOutput *output, const char *next, GError **error)
{
    g_autofree char *held = tm_workdir_path(&output->work, HELD);
    struct stat st;
    if (lstat(held, &st) != 0)
        return errno == ENOENT || tm_fail_errno(error, "%s", held);
    g_autofree char *stale = tm_workdir_path(&output->work, STALE);
    return (move_in_new(next, held, error) && delete_stale(stale, held, error) &&
            tm_sync_folder(held, error) && tm_rename(held, output->path, error) &&
            tm_sync_parent(output->path, error) && tm_remove_all(stale, error)) ||
           tm_fail_prefix(error, "the model is in %s, and goes back once nothing is in its way: ", held);
}
