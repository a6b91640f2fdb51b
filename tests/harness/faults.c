/* Stands between our code and its I/O calls, by way of the linker's --wrap.
 *
 *   TM_FAULT=KIND:N     at the Nth call: ENOSPC, EIO, short (half a write, then ENOSPC) or kill
 *   TM_DENY=a,b         these calls always fail as unsupported
 *   TM_CLOSE=NAME       closing a file of this name after writing it fails, once
 *   TM_PAUSE=CALL:FILE  each such call waits while FILE exists; the CALL "output" is a write to one
 *   TM_THRESHOLD=BYTES  archives from this size on are written once
 *   TM_TRACE=FILE       append a line for each call: its name and its paths
 */
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static atomic_long calls;
static atomic_bool disk_filled;
static atomic_bool close_failed;

static char *path_of(int fd)
{
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    return g_file_read_link(link, NULL);
}

static bool is_denied(const char *call)
{
    const char *denied = getenv("TM_DENY");
    if (!denied || !strstr(denied, call))
        return false;
    errno = EOPNOTSUPP;
    return true;
}

static void trace(const char *call, int fd, const char *path, const char *other)
{
    const char *log_path = getenv("TM_TRACE");
    FILE *log = log_path ? fopen(log_path, "ae") : NULL;
    if (!log)
        return;
    g_autofree char *target = path ? g_strdup(path) : path_of(fd);
    (void)fprintf(log, "%s %s %s\n", call, target, other ? other : "");
    (void)fclose(log);
}

/* Whether the call is to fail. For a write, it may halve *size instead. */
static bool fails(const char *call, int fd, const char *path, const char *other, size_t *size)
{
    trace(call, fd, path, other);
    const char *pause = getenv("TM_PAUSE");
    g_autofree char *written = pause && size && strcmp(call, "pwrite64") == 0 ? path_of(fd) : NULL;
    bool output = written && (strstr(written, "/output.tmp") || strstr(written, "/folder.next/"));
    while (pause && g_str_has_prefix(pause, output ? "output" : call) &&
           access(strchr(pause, ':') + 1, F_OK) == 0)
        g_usleep(1000);
    if (is_denied(call))
        return true;
    const char *fault = getenv("TM_FAULT");
    if (size && atomic_exchange(&disk_filled, false)) {
        errno = ENOSPC;
        return true;
    }
    if (!fault || ++calls != g_ascii_strtoll(strrchr(fault, ':') + 1, NULL, 10))
        return false;
    if (g_str_has_prefix(fault, "kill"))
        (void)raise(SIGKILL);
    if (g_str_has_prefix(fault, "short")) {
        if (size && *size > 1) {
            *size /= 2;
            disk_filled = true;
        }
        return false;
    }
    errno = g_str_has_prefix(fault, "EIO") ? EIO : ENOSPC;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl37-c,cert-dcl51-cpp)
#define WRAP(type, name, parameters, arguments, ...) \
    type __real_##name parameters; \
    type __wrap_##name parameters \
    { \
        return fails(#name, __VA_ARGS__) ? -1 : __real_##name arguments; \
    }

/* These two are not counted, since neither has to succeed. */
int __real_close(int fd);
int __wrap_close(int fd)
{
    const char *name = getenv("TM_CLOSE");
    bool written = name && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY && lseek(fd, 0, SEEK_END) > 0;
    g_autofree char *path = written ? path_of(fd) : NULL;
    int result = __real_close(fd);
    if (!path || !g_str_has_suffix(path, name) || atomic_exchange(&close_failed, true))
        return result;
    errno = EIO;
    return -1;
}

void *__real_mmap64(void *at, size_t size, int protection, int flags, int fd, off_t offset);
void *__wrap_mmap64(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
    return is_denied("mmap64") ? MAP_FAILED : __real_mmap64(at, size, protection, flags, fd, offset);
}

uint64_t __real_tm_pile_threshold(void);
uint64_t __wrap_tm_pile_threshold(void)
{
    const char *bytes = getenv("TM_THRESHOLD");
    return bytes ? g_ascii_strtoull(bytes, NULL, 10) : __real_tm_pile_threshold();
}

// clang-format off
WRAP(int, open64, (const char *path, int flags, mode_t mode), (path, flags, mode), -1, path, NULL, NULL)
WRAP(int, stat64, (const char *path, struct stat *st), (path, st), -1, path, NULL, NULL)
WRAP(int, lstat64, (const char *path, struct stat *st), (path, st), -1, path, NULL, NULL)
WRAP(int, mkdir, (const char *path, mode_t mode), (path, mode), -1, path, NULL, NULL)
WRAP(int, rmdir, (const char *path), (path), -1, path, NULL, NULL)
WRAP(int, unlink, (const char *path), (path), -1, path, NULL, NULL)
WRAP(int, rename, (const char *from, const char *to), (from, to), -1, from, to, NULL)
WRAP(int, link, (const char *from, const char *to), (from, to), -1, from, to, NULL)
WRAP(int, truncate64, (const char *path, off_t size), (path, size), -1, path, NULL, NULL)
WRAP(int, fstat64, (int fd, struct stat *st), (fd, st), fd, NULL, NULL, NULL)
WRAP(int, fsync, (int fd), (fd), fd, NULL, NULL, NULL)
WRAP(int, syncfs, (int fd), (fd), fd, NULL, NULL, NULL)
WRAP(int, ftruncate64, (int fd, off_t size), (fd, size), fd, NULL, NULL, NULL)
WRAP(int, fallocate64, (int fd, int mode, off_t at, off_t size), (fd, mode, at, size), fd, NULL, NULL, NULL)
WRAP(ssize_t, pread64, (int fd, void *data, size_t size, off_t at), (fd, data, size, at), fd, NULL, NULL, NULL)
WRAP(ssize_t, write, (int fd, const void *data, size_t size), (fd, data, size), fd, NULL, NULL, &size)
WRAP(ssize_t, pwrite64, (int fd, const void *data, size_t size, off_t at), (fd, data, size, at), fd, NULL, NULL, &size)
WRAP(ssize_t, copy_file_range, (int in, off_t *from, int fd, off_t *to, size_t size, unsigned flags),
     (in, from, fd, to, size, flags), fd, NULL, NULL, &size)
WRAP(int, ioctl, (int fd, unsigned long request, void *data), (fd, request, data), fd, NULL, NULL, NULL)
// clang-format on
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl37-c,cert-dcl51-cpp)
