#include "stage/rescue.h"

#include <fcntl.h>
#include <string.h>

char *tm_rescue_folder(const char *output)
{
    return g_strconcat(output, ".left-out", NULL);
}

/* Appends `name` to `path`, with a number if an earlier rescue has it. A folder may be shared. `folder` is
 * its mode, or 0 for a file. */
static bool append_free_name(GString *path, const char *name, mode_t folder, GError **error)
{
    size_t length = path->len;
    g_string_append(path, name);
    struct stat st;
    for (unsigned number = 1; lstat(path->str, &st) == 0; number++) {
        if (folder && S_ISDIR(st.st_mode))
            return true;
        g_string_append_printf(g_string_truncate(path, length), "%.240s.%u", name, number);
    }
    if (errno != ENOENT || (folder && mkdir(path->str, folder) != 0))
        return tm_fail_errno(error, "cannot make %s", path->str);
    return !folder || tm_sync_parent(path->str, error);
}

bool tm_rescue(const char *output, const char *file, const char *path, mode_t readers, GError **error)
{
    g_autofree char *root = tm_rescue_folder(output);
    g_autofree char *root_name = g_path_get_basename(root);
    g_autoptr(GString) target = g_string_new_len(root, (gssize)(strlen(root) - strlen(root_name)));
    if (!append_free_name(target, root_name, readers, error))
        return false;
    g_auto(GStrv) names = g_strsplit(path, "/", 0);
    for (char **name = names; *name; name++)
        if (!append_free_name(g_string_append_c(target, '/'), *name, name[1] ? readers : 0, error))
            return false;

    g_auto(TmFd) fd = open(file, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    struct stat st;
    if (fd < 0 || fstat(fd, &st) != 0)
        return tm_fail_errno(error, "cannot open %s", file);
    /* Some filesystems have no modes. */
    if (fchmod(fd, st.st_mode & readers) != 0 && errno != EPERM && errno != EOPNOTSUPP && errno != ENOSYS)
        return tm_fail_errno(error, "cannot set the mode of %s", file);
    return tm_sync_and_close(&fd, file, error) && tm_rename(file, target->str, error) &&
           tm_sync_parent(target->str, error);
}
