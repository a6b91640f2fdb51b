#include "io/io.h"

#include "format/sum.h"
#include "format/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void tm_close(int fd)
{
    int saved = errno;
    close(fd);
    errno = saved;
}

ssize_t tm_pread(int fd, void *data, size_t size, uint64_t offset)
{
    size_t done = 0;
    while (done < size) {
        ssize_t count = pread(fd, (char *)data + done, size - done, (off_t)(offset + done));
        if (count == 0)
            break;
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return -1;
    }
    return (ssize_t)done;
}

/* A negative offset means the descriptor's own. */
static bool write_all(int fd, const char *data, size_t size, off_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = offset < 0 ? write(fd, data + done, size - done)
                                   : pwrite(fd, data + done, size - done, offset + (off_t)done);
        if (count > 0) {
            done += (size_t)count;
        } else if (count == 0 || errno != EINTR) {
            errno = count == 0 ? EIO : errno;
            return false;
        }
    }
    return true;
}

bool tm_pwrite(int fd, const void *data, size_t size, uint64_t offset)
{
    return write_all(fd, data, size, (off_t)offset);
}

bool tm_write(int fd, const void *data, size_t size)
{
    return write_all(fd, data, size, -1);
}

bool tm_sum_range(int fd, uint64_t offset, uint64_t size, uint64_t *sum)
{
    char buffer[64 * 1024];
    *sum = 0;
    for (uint64_t done = 0; done < size; done += sizeof buffer) {
        ssize_t count = tm_pread(fd, buffer, MIN(size - done, sizeof buffer), offset + done);
        if (count <= 0)
            return count == 0;
        *sum += tm_sum(buffer, (size_t)count, offset + done);
    }
    return true;
}

bool tm_reserve(int fd, uint64_t offset, uint64_t size)
{
    return fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size) == 0 ||
           (errno != ENOSPC && errno != EDQUOT && errno != EFBIG);
}

int tm_create(const char *path, mode_t mode, GError **error)
{
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);
    if (fd < 0)
        tm_set_errno(error, "cannot create %s", path);
    return fd;
}

bool tm_sync_and_close(int *fd, const char *path, GError **error)
{
    int closing = g_steal_fd(fd);
    if (fsync(closing) != 0) {
        tm_close(closing);
        return tm_fail_errno(error, "cannot sync %s", path);
    }
    return close(closing) == 0 || tm_fail_errno(error, "cannot close %s", path);
}

bool tm_write_file(const char *path, const void *data, size_t size, GError **error)
{
    g_auto(TmFd) fd = tm_create(path, 0666, error);
    if (fd < 0)
        return false;
    if (!tm_pwrite(fd, data, size, 0))
        return tm_fail_errno(error, "cannot write %s", path);
    return tm_sync_and_close(&fd, path, error);
}

bool tm_sync_folder(const char *path, GError **error)
{
    g_auto(TmFd) fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Some network filesystems have no such operation. */
    if (fd >= 0 && (fsync(fd) == 0 || errno == EINVAL || errno == EOPNOTSUPP))
        return true;
    return tm_fail_errno(error, "cannot sync the folder %s", path);
}

/* The first attempt also fails for an old error of any file there. */
static bool sync_twice(int fd)
{
    if (syncfs(fd) == 0)
        return true;
    return syncfs(fd) == 0;
}

bool tm_sync_filesystem(const char *folder, GError **error)
{
    g_auto(TmFd) fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (fd >= 0 && sync_twice(fd)) || tm_fail_errno(error, "cannot sync %s", folder);
}

bool tm_sync_parent(const char *path, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    return tm_sync_folder(parent, error);
}

mode_t tm_readers(mode_t mode)
{
    return S_IRWXU | (mode & S_IRGRP ? S_IRWXG : 0) | (mode & S_IROTH ? S_IRWXO : 0);
}

bool tm_make_parents(const char *root, const char *path, TmFolderReaders *readers, const void *data,
                     GError **error)
{
    for (const char *end = path; (end = strchr(end, '/'));) {
        g_autofree char *folder = g_strndup(path, (gsize)(++end - path));
        g_autofree char *whole = g_build_filename(root, folder, NULL);
        mode_t mode = readers(folder, data);
        if (!mode || (mkdir(whole, mode) != 0 && errno != EEXIST))
            return tm_fail_errno(error, "cannot make %s", whole);
    }
    return true;
}

bool tm_sync_parents(const char *root, const GPtrArray *paths, GError **error)
{
    g_autoptr(GHashTable) synced = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < paths->len; i++) {
        g_autofree char *path = g_strdup(paths->pdata[i]);
        for (char *slash; (slash = strrchr(path, '/'));) {
            *slash = '\0';
            g_autofree char *folder = g_build_filename(root, path, NULL);
            if (g_hash_table_add(synced, g_strdup(path)) && !tm_sync_folder(folder, error))
                return false;
        }
    }
    return tm_sync_folder(root, error);
}

bool tm_rename(const char *from, const char *to, GError **error)
{
    return rename(from, to) == 0 || tm_fail_errno(error, "cannot rename %s to %s", from, to);
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *where)
{
    (void)st;
    (void)where;
    return type == FTW_DP ? rmdir(path) : unlink(path);
}

bool tm_remove_all(const char *path, GError **error)
{
    enum { OPEN_FOLDERS = 8 };
    return nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT ||
           tm_fail_errno(error, "cannot remove %s", path);
}

/* GDir would take a failed read for the end of the folder. */
GPtrArray *tm_list_folder(const char *path, GError **error)
{
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, NULL);
    if (count < 0) {
        tm_set_errno(error, "cannot list %s", path);
        return NULL;
    }
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    for (int i = 0; i < count; i++) {
        if (strcmp(entries[i]->d_name, ".") != 0 && strcmp(entries[i]->d_name, "..") != 0)
            g_ptr_array_add(names, g_strdup(entries[i]->d_name));
        free(entries[i]);
    }
    free((void *)entries);
    g_ptr_array_sort(names, tm_compare_natural_indirect);
    return names;
}

char *tm_absolute(const char *path, GError **error)
{
    g_autofree char *trimmed = g_strdup(path);
    for (size_t end = strlen(trimmed); end > 1 && trimmed[end - 1] == '/'; end--)
        trimmed[end - 1] = '\0';
    g_autofree char *name = g_path_get_basename(trimmed);
    bool named = strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strcmp(name, "/") != 0;
    g_autofree char *folder = named ? g_path_get_dirname(trimmed) : g_strdup(trimmed);
    g_autofree char *real = realpath(folder, NULL);
    if (!real) {
        tm_set_errno(error, "%s", path);
        return NULL;
    }
    return g_build_filename(real, named ? name : NULL, NULL);
}

bool tm_same_file(const char *a, const char *b)
{
    struct stat x;
    struct stat y;
    return stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

uint64_t tm_mix(uint64_t hash, uint64_t value)
{
    hash = (hash + value + 1) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 29;
}

static uint64_t mix_time(uint64_t hash, struct timespec time)
{
    return tm_mix(tm_mix(hash, (uint64_t)time.tv_sec), (uint64_t)time.tv_nsec);
}

uint64_t tm_stamp(const struct stat *st)
{
    return mix_time(tm_mix(0, (uint64_t)st->st_size), st->st_mtim);
}

uint64_t tm_identity(const struct stat *st)
{
    return mix_time(tm_mix(tm_stamp(st), st->st_ino), st->st_ctim);
}

bool tm_is_later(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

struct timespec tm_now(void)
{
    int64_t now = g_get_real_time();
    return (struct timespec){.tv_sec = now / G_USEC_PER_SEC, .tv_nsec = now % G_USEC_PER_SEC * 1000};
}

uint64_t tm_mix_bytes(uint64_t hash, GBytes *bytes)
{
    gsize size = 0;
    const char *data = g_bytes_get_data(bytes, &size);
    for (gsize at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, data + at, MIN(size - at, sizeof word));
        hash = tm_mix(hash, word);
    }
    return tm_mix(hash, size);
}
