#include "output/replace.h"

#include "output/copy.h"

#include <fcntl.h>
#include <unistd.h>

static bool take_after(int fd, const char *replaced, mode_t allowed, GError **error)
{
    struct stat old;
    struct stat new;
    if (stat(replaced, &old) != 0)
        return errno == ENOENT || errno == ENOTDIR || tm_fail_errno(error, "%s", replaced);
    if (S_ISDIR(old.st_mode))
        return true;
    if (fstat(fd, &new) != 0)
        return tm_fail_errno(error, "cannot write");
    /* Only root can give a file away, and some filesystems have neither owners nor modes. */
    bool owned = (old.st_uid == new.st_uid && old.st_gid == new.st_gid) ||
                 fchown(fd, old.st_uid, old.st_gid) == 0 || fchown(fd, new.st_uid, old.st_gid) == 0;
    mode_t mode = old.st_mode & allowed & (owned ? ALLPERMS : ACCESSPERMS);
    if (mode != (new.st_mode & ALLPERMS) && fchmod(fd, mode) != 0 && errno != EPERM && errno != EOPNOTSUPP)
        return tm_fail_errno(error, "cannot set the mode");

    /* After a crash the stamp tells old from new, even where the clock is coarse. */
    const struct timespec later[2] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = new.st_mtim.tv_sec + 2}};
    return tm_stamp(&old) != tm_stamp(&new) || futimens(fd, later) == 0 ||
           tm_fail_errno(error, "cannot set the time");
}

bool tm_write_replacement(TmOutput *output, const TmNewFile *file, const char *path, TmMaking making,
                          TmProgress *progress, GError **error)
{
    g_autofree char *replaced = g_build_filename(output->path, file->path, NULL);
    g_auto(TmFd) fd = tm_create(path, DEFFILEMODE & file->readers, error);
    g_ptr_array_add(output->fresh, g_strdup(file->path));
    return fd >= 0 && tm_image_write(file->image, fd, output->sums ? &making.sum : NULL, progress, error) &&
           take_after(fd, replaced, output->force ? file->readers : ALLPERMS, error) &&
           tm_sync_and_close(&fd, path, error) &&
           tm_manifest_expect(output->manifest, file->path, path, making, error);
}
