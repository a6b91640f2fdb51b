#include "io/workdir.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define LOCK_NAME "lock"

enum { MAX_ATTEMPTS = 100, MAX_WORD = 256 };

static char *folder_for(const char *output)
{
    g_autofree char *parent = g_path_get_dirname(output);
    g_autofree char *name = g_path_get_basename(output);
    g_autofree char *hidden = g_strconcat(".", name, ".tensormount", NULL);
    return g_build_filename(parent, hidden, NULL);
}

bool tm_workdir_exists(const char *output)
{
    g_autofree char *path = folder_for(output);
    return g_file_test(path, G_FILE_TEST_IS_DIR);
}

char *tm_workdir_path(const TmWorkdir *work, const char *name)
{
    return g_build_filename(work->path, name, NULL);
}

/* Leaves work->lock at -1 if the last writer removed the folder under our hands. */
static bool try_lock(TmWorkdir *work, const char *output, GError **error)
{
    struct stat st;
    if (mkdir(work->path, 0700) != 0 && errno != EEXIST)
        return tm_fail_errno(error, "cannot write %s: cannot make its work folder", output);
    if (lstat(work->path, &st) == 0 && !S_ISDIR(st.st_mode))
        return tm_fail(error, ENOTDIR, "%s is in the way of the work folder; remove it", work->path);

    g_autofree char *path = tm_workdir_path(work, LOCK_NAME);
    g_auto(TmFd) fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno == ENOENT || tm_fail_errno(error, "cannot write %s: cannot open %s", output, path);
    if (fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0) {
        if (errno == EAGAIN || errno == EACCES)
            return tm_fail(
                error, EBUSY,
                "%s is in use by another tensormount; unmount that one, or close or discard its edit",
                output);
        return tm_fail_errno(error, "cannot lock %s", path);
    }
    struct stat held;
    if (fstat(fd, &held) != 0 || ftruncate(fd, 0) != 0)
        return tm_fail_errno(error, "cannot lock %s", path);
    if (lstat(path, &st) == 0 && st.st_ino == held.st_ino)
        work->lock = g_steal_fd(&fd);
    return true;
}

bool tm_workdir_open(TmWorkdir *work, const char *output, GError **error)
{
    *work = (TmWorkdir){.path = folder_for(output), .lock = -1};
    for (int attempt = 0; attempt < MAX_ATTEMPTS && work->lock < 0; attempt++)
        if (!try_lock(work, output, error))
            return false;
    return work->lock >= 0 || tm_fail(error, EBUSY, "cannot lock %s: it keeps disappearing", work->path);
}

bool tm_workdir_announce(const TmWorkdir *work, const char *word, GError **error)
{
    return tm_pwrite(work->lock, word, strlen(word) + 1, 0) ||
           tm_fail_errno(error, "cannot write in %s", work->path);
}

char *tm_workdir_holder(const char *output)
{
    g_autofree char *folder = folder_for(output);
    g_autofree char *path = g_build_filename(folder, LOCK_NAME, NULL);
    g_auto(TmFd) fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    struct flock probe = {.l_type = F_RDLCK};
    if (fd < 0 || fcntl(fd, F_OFD_GETLK, &probe) != 0 || probe.l_type == F_UNLCK)
        return NULL;
    char word[MAX_WORD];
    ssize_t length = tm_pread(fd, word, sizeof word, 0);
    return length < 0 ? NULL : g_strndup(word, (gsize)length);
}

bool tm_workdir_empty(const TmWorkdir *work, GError **error)
{
    g_autoptr(GPtrArray) names = tm_list_folder(work->path, error);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = tm_workdir_path(work, names->pdata[i]);
        if (strcmp(names->pdata[i], LOCK_NAME) != 0 && !tm_remove_all(path, error))
            return false;
    }
    return names != NULL;
}

void tm_workdir_close(TmWorkdir *work)
{
    if (work->path && work->lock >= 0) {
        /* A folder that stays for any reason is harmless: the next writer takes it over. */
        g_autofree char *path = tm_workdir_path(work, LOCK_NAME);
        (void)unlink(path);
        tm_close(work->lock);
        (void)rmdir(work->path);
    }
    g_clear_pointer(&work->path, g_free);
}
