#include "output/replace.h"

#include "output/copy.h"

#include <fcntl.h>
#include <unistd.h>

enum { SUM_STEP = 64 << 20 };

/* Some filesystems have no modes. */
static bool set_mode(int fd, const struct stat *st, mode_t mode)
{
    return mode == (st->st_mode & ALLPERMS) || fchmod(fd, mode) == 0 || errno == EPERM || errno == EOPNOTSUPP;
}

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
    if (old.st_dev == new.st_dev && old.st_ino == new.st_ino)
        return true;
    /* Only root can give a file away, and some filesystems have no owners. */
    bool owned = (old.st_uid == new.st_uid && old.st_gid == new.st_gid) ||
                 fchown(fd, old.st_uid, old.st_gid) == 0 || fchown(fd, new.st_uid, old.st_gid) == 0;
    if (!set_mode(fd, &new, old.st_mode & allowed & (owned ? ALLPERMS : ACCESSPERMS)))
        return tm_fail_errno(error, "cannot set the mode");

    /* After a crash the stamp tells old from new, even where the clock is coarse. */
    const struct timespec later[2] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = new.st_mtim.tv_sec + 2}};
    return tm_stamp(&old) != tm_stamp(&new) || futimens(fd, later) == 0 ||
           tm_fail_errno(error, "cannot set the time");
}

/* A name that the user has given a published file is theirs, and must not change with the output. */
static bool seal(const TmOutput *output, const TmNewFile *file, const char **obstacle, GError **error)
{
    TmPile *pile = file->appending.pile;
    struct stat st;
    if (lstat(pile->path, &st) != 0)
        return tm_fail_errno(error, "%s", pile->path);
    if (st.st_nlink > 1U + tm_manifest_has_inode(output->manifest, &st)) {
        *obstacle = "the file that was published has been moved or linked since";
        return true;
    }
    const TmImage *image = file->image;
    return tm_pile_seal(pile, image->header, image->size - g_bytes_get_size(image->header), obstacle, error);
}

static bool sum_file(int fd, uint64_t size, uint64_t *sum, TmProgress *progress, GError **error)
{
    for (uint64_t done = 0, part = 0; done < size; done += SUM_STEP) {
        if (!tm_sum_range(fd, done, SUM_STEP, &part))
            return tm_fail_errno(error, "cannot read what was written");
        *sum += part;
        if (!tm_progress_add(progress, MIN(SUM_STEP, size - done), error))
            return false;
    }
    *sum |= 1;
    return true;
}

/* Gives the sealed pile a second name, and returns a descriptor of it. With -1 it sets either the error or
 * *obstacle, as a work folder can move to another disk. */
static int link_pile(const TmOutput *output, const TmNewFile *file, const char *path, const char **obstacle,
                     uint64_t *sum, TmProgress *progress, GError **error)
{
    const TmPile *pile = file->appending.pile;
    g_auto(TmFd) fd = tm_pile_open(pile, error);
    if (fd < 0)
        return -1;
    struct stat st;
    if (fstat(fd, &st) != 0 || !set_mode(fd, &st, st.st_mode & file->readers) ||
        link(pile->path, path) != 0) {
        if (errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS)
            *obstacle = TM_NO_LINKS;
        else
            tm_set_errno(error, "cannot make %s", path);
        return -1;
    }
    /* After the last publish nobody asks for the sum. */
    bool ok = output->sealing == TM_SEAL_ALL ? tm_progress_add(progress, file->image->size, error)
                                             : sum_file(fd, file->image->size, sum, progress, error);
    return ok ? g_steal_fd(&fd) : -1;
}

static int copy_image(TmOutput *output, const TmNewFile *file, const char *path, const char *obstacle,
                      uint64_t *sum, TmProgress *progress, GError **error)
{
    output->recopied += obstacle ? file->image->size : 0;
    output->obstacle = output->obstacle ? output->obstacle : obstacle;
    for (guint i = 0; file->items && i < file->items->len; i++) {
        const TmSlot *slot = ((const TmItem *)file->items->pdata[i])->slot;
        if (slot)
            tm_pile_suspect(slot->pile);
    }
    g_auto(TmFd) fd = tm_create(path, DEFFILEMODE & file->readers, error);
    if (fd >= 0 && tm_image_write(file->image, fd, output->sums ? sum : NULL, progress, error))
        return g_steal_fd(&fd);
    if (obstacle && error && ((*error)->code == ENOSPC || (*error)->code == EDQUOT))
        g_prefix_error(error, "it must be copied, as %s: ", obstacle);
    return -1;
}

bool tm_write_replacement(TmOutput *output, const TmNewFile *file, const char *path, TmMaking making,
                          TmProgress *progress, GError **error)
{
    g_autofree char *replaced = g_build_filename(output->path, file->path, NULL);
    TmAppending appending = file->appending;
    if (appending.pile && output->sealing == TM_SEAL_NONE)
        appending.obstacle = "an autosave published it while more could come";
    bool links = appending.pile && output->sealing >= (appending.young ? TM_SEAL_ALL : TM_SEAL_GROWN);
    if (links && !seal(output, file, &appending.obstacle, error))
        return false;
    g_ptr_array_add(output->fresh, g_strdup(file->path));
    g_auto(TmFd) fd = -1;
    if (links && !appending.obstacle)
        fd = link_pile(output, file, path, &appending.obstacle, &making.sum, progress, error);
    if (!links || appending.obstacle)
        fd = copy_image(output, file, path, appending.obstacle, &making.sum, progress, error);
    return fd >= 0 && take_after(fd, replaced, output->force ? file->readers : ALLPERMS, error) &&
           tm_sync_and_close(&fd, path, error) &&
           tm_manifest_expect(output->manifest, file->path, path, making, error);
}
