#include "output/swap.h"

#include "io/file.h"

#include <string.h>
#include <unistd.h>

#define HELD "folder.held"

static bool move_in_new(const TmTarget *target, const char *held, GError **error)
{
    g_autofree char *next = tm_workdir_path(&target->work, TM_SWAP_NEXT);
    g_autoptr(GPtrArray) names = tm_list_folder(next, error);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *from = g_build_filename(next, names->pdata[i], NULL);
        g_autofree char *to = g_build_filename(held, names->pdata[i], NULL);
        if (!tm_rename(from, to, error))
            return false;
    }
    return names != NULL;
}

static bool delete_stale(const TmTarget *target, const char *held, GError **error)
{
    g_autofree char *list = tm_workdir_path(&target->work, TM_SWAP_STALE);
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
static bool update_held(const TmTarget *target, const char *held, GError **error)
{
    return (tm_sync_folder(target->work.path, error) && move_in_new(target, held, error) &&
            delete_stale(target, held, error) && tm_sync_folder(held, error) &&
            tm_rename(held, target->path, error) && tm_sync_parent(target->path, error)) ||
           tm_fail_prefix(
               error,
               "the update of %s is unfinished, and the next publish or mount completes it: ", target->path);
}

bool tm_swap_install(const TmTarget *target, bool *installed, GError **error)
{
    if (target->updating) {
        g_autofree char *held = tm_workdir_path(&target->work, HELD);
        *installed = tm_rename(target->path, held, error);
        return *installed && update_held(target, held, error);
    }
    /* A folder cannot be renamed over a link. */
    if (g_file_test(target->path, G_FILE_TEST_IS_SYMLINK) && unlink(target->path) != 0)
        return tm_fail_errno(error, "cannot replace the link %s", target->path);
    g_autofree char *next = tm_workdir_path(&target->work, TM_SWAP_NEXT);
    *installed = tm_rename(next, target->path, error);
    return *installed && tm_sync_parent(target->path, error);
}

bool tm_swap_settle(TmTarget *target, GError **error)
{
    g_autofree char *held = tm_workdir_path(&target->work, HELD);
    g_autofree char *next = tm_workdir_path(&target->work, TM_SWAP_NEXT);
    g_autofree char *stale = tm_workdir_path(&target->work, TM_SWAP_STALE);
    struct stat st;
    if (lstat(held, &st) == 0) {
        if (!update_held(target, held, error))
            return false;
    } else if (errno != ENOENT) {
        return tm_fail_errno(error, "%s", held);
    }
    bool exists = lstat(target->path, &st) == 0;
    if (!exists && errno != ENOENT)
        return tm_fail_errno(error, "%s", target->path);
    target->updating = exists && S_ISDIR(st.st_mode);
    return tm_remove_all(next, error) && tm_remove_all(stale, error);
}
