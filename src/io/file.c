#include "io/file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { COPY_BUFFER = 1 << 20 };

struct TmFile {
    char *path;
    char *name;       /* for users, if that is not its path */
    uint64_t version; /* or 0 */
    int fd;           /* -1: opened by path for each use */
    bool watched;
    bool second;   /* it has another's descriptor */
    bool by_stamp; /* alone */
    atomic_bool changed;
    uint64_t size;
    uint64_t stamp;
    atomic_uint_fast64_t identity; /* when its content was last known */
    TmSampling sampling;
    uint64_t sample;
    struct timespec mtime;
    mode_t mode;
    TmChecksums *checksums;             /* or NULL */
    const TmFileOperations *operations; /* or NULL */
    void *data;
};

static const char *kind_of(mode_t mode)
{
    if (S_ISDIR(mode))
        return "a folder";
    if (S_ISFIFO(mode))
        return "a FIFO";
    return S_ISSOCK(mode) ? "a socket" : "a device";
}

/* Opening a device can have effects, so the type is tested before as well as after. */
static int open_regular(const char *path, struct stat *st, GError **error)
{
    g_auto(TmFd) fd = -1;
    if (stat(path, st) != 0 ||
        (S_ISREG(st->st_mode) &&
         ((fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)) < 0 || fstat(fd, st) != 0)))
        tm_set_errno(error, "%s", path);
    else if (!S_ISREG(st->st_mode))
        tm_set_error(error, EINVAL, "%s: not a regular file: it is %s", path, kind_of(st->st_mode));
    else
        return g_steal_fd(&fd);
    return -1;
}

TmFile *tm_file_new_unwatched(const char *path)
{
    TmFile *file = g_new0(TmFile, 1);
    file->path = g_strdup(path);
    file->fd = -1;
    return file;
}

void tm_file_divert(TmFile *file, const TmFileOperations *operations, void *data)
{
    file->operations = operations;
    file->data = data;
}

TmFile *tm_file_new_pinned(TmPinned pinned)
{
    TmFile *file = tm_file_new_unwatched(pinned.path);
    file->size = pinned.size;
    file->mtime = tm_now();
    tm_file_pin(file, pinned);
    return file;
}

void tm_file_pin(TmFile *copy, TmPinned pinned)
{
    copy->name = g_strdup(pinned.path);
    copy->version = pinned.version;
    copy->mode = pinned.mode;
}

const TmFileOperations *tm_file_far(const TmFile *file, void **data)
{
    if (data)
        *data = file->data;
    return file->operations && file->operations->expect ? file->operations : NULL;
}

bool tm_file_is_diverted(const TmFile *file)
{
    return file->operations != NULL;
}

static TmFile *watch(const char *path, int fd, const struct stat *st)
{
    TmFile *file = tm_file_new_unwatched(path);
    file->fd = fd;
    file->watched = true;
    file->size = (uint64_t)st->st_size;
    file->stamp = tm_stamp(st);
    file->identity = tm_identity(st);
    file->mtime = st->st_mtim;
    file->mode = st->st_mode;
    return file;
}

TmFile *tm_file_open(const char *path, GError **error)
{
    struct stat st;
    int fd = open_regular(path, &st, error);
    return fd < 0 ? NULL : watch(path, fd, &st);
}

const char *tm_file_path(const TmFile *file)
{
    return file->name ? file->name : file->path;
}

uint64_t tm_file_size(const TmFile *file)
{
    return file->size;
}

uint64_t tm_file_stamp(const TmFile *file)
{
    return file->version ? file->version : file->stamp;
}

struct timespec tm_file_mtime(const TmFile *file)
{
    return file->mtime;
}

mode_t tm_file_readers(const TmFile *file)
{
    return tm_readers(file->mode);
}

void tm_file_expect_checksums(TmFile *file)
{
    if (!file->checksums)
        file->checksums = tm_checksums_new();
}

void tm_file_add_checksum(TmFile *file, TmSummed stretch, const char *tensor, uint64_t bytes)
{
    tm_file_expect_checksums(file);
    tm_checksums_add(file->checksums, stretch, tensor, bytes);
}

bool tm_file_has_checksums(const TmFile *file)
{
    return file->checksums != NULL;
}

static bool fail_changed(TmFile *file, GError **error)
{
    return tm_fail(error, EIO, "%s was truncated or rewritten while in use", file->path);
}

static bool read_plainly(const void *data, void *out, size_t size, uint64_t offset, GError **error)
{
    const TmLoan *loan = data;
    TmFile *file = loan->file;
    if (file->operations)
        return file->operations->read(file->data, out, size, offset, error);
    ssize_t count = tm_pread(loan->fd, out, size, offset);
    if (count < 0)
        return tm_fail_errno(error, "cannot read %s", file->path);
    return (size_t)count == size || fail_changed(file, error);
}

void tm_range_prepare(TmRange range)
{
    g_auto(TmLoan) loan = {0};
    if (range.file->checksums && tm_file_borrow(range.file, &loan, NULL))
        tm_checksums_prepare(range.file->checksums, (TmSummable){read_plainly, &loan}, range.size,
                             range.offset);
}

TmFile *tm_file_as_now(const TmFile *file, GError **error)
{
    const TmPinned pinned = {file->name, file->size, file->version, file->mode};
    if (tm_file_far(file, NULL)) {
        TmFile *same = tm_file_new_pinned(pinned);
        same->mtime = file->mtime;
        file->operations->ref(file->data);
        tm_file_divert(same, file->operations, file->data);
        return same;
    }
    struct stat st;
    if ((file->fd >= 0 ? fstat(file->fd, &st) : stat(file->path, &st)) != 0) {
        tm_set_errno(error, "%s", file->path);
        return NULL;
    }
    TmFile *now = watch(file->path, file->fd, &st);
    now->second = now->by_stamp = true;
    if (file->version)
        tm_file_pin(now, pinned);
    return now;
}

TmFile *tm_file_open_as_now(const char *path, GError **error)
{
    TmFile *now = tm_file_open(path, error);
    if (now) {
        now->by_stamp = true;
        tm_file_hold_sparingly(now);
    }
    return now;
}

bool tm_file_is_at_its_path(const TmFile *file)
{
    struct stat held;
    struct stat named;
    return fstat(file->fd, &held) == 0 && stat(file->path, &named) == 0 && held.st_dev == named.st_dev &&
           held.st_ino == named.st_ino;
}

int tm_file_descriptor(const TmFile *file)
{
    return file->fd;
}

void tm_file_let_go(TmFile *file)
{
    if (file->fd >= 0 && !file->second)
        tm_close(g_steal_fd(&file->fd));
}

/* Half of the descriptors stay free for the rest of the process. */
void tm_file_hold_sparingly(TmFile *file)
{
    if (file->fd >= sysconf(_SC_OPEN_MAX) / 2)
        tm_file_let_go(file);
}

void tm_file_free(TmFile *file)
{
    tm_file_let_go(file);
    g_clear_pointer(&file->checksums, tm_checksums_free);
    if (file->operations && file->operations->unref)
        file->operations->unref(file->data);
    g_free(file->name);
    g_free(file->path);
    g_free(file);
}

bool tm_file_borrow(TmFile *file, TmLoan *loan, GError **error)
{
    *loan = (TmLoan){.file = file, .fd = file->fd};
    if (loan->fd >= 0 || (file->operations && !file->watched))
        return true;
    struct stat st;
    loan->fd = open_regular(file->path, &st, error);
    return loan->fd >= 0;
}

void tm_loan_end(TmLoan *loan)
{
    if (loan->file && loan->fd >= 0 && loan->fd != loan->file->fd)
        tm_close(loan->fd);
    *loan = (TmLoan){0};
}

bool tm_loan_check(const TmLoan *loan, GError **error)
{
    TmFile *file = loan->file;
    if (!file->watched)
        return true;
    struct stat st;
    if (fstat(loan->fd, &st) != 0)
        return tm_fail_errno(error, "%s", file->path);
    if (!file->changed &&
        (file->by_stamp ? tm_stamp(&st) != file->stamp : tm_identity(&st) != file->identity)) {
        uint64_t sample = 0;
        bool comparable = tm_stamp(&st) == file->stamp && file->sampling.blocks;
        if (comparable && !tm_sample(loan->fd, file->size, file->sampling, &sample))
            return tm_fail_errno(error, "cannot read %s", file->path);
        if (comparable && sample == file->sample)
            file->identity = tm_identity(&st);
        else
            file->changed = true;
    }
    return !file->changed || fail_changed(file, error);
}

bool tm_loan_note_bytes(const TmLoan *loan, const void *data, uint64_t size, uint64_t offset, GError **error)
{
    g_autoptr(GError) why = NULL;
    TmFile *file = loan->file;
    if (!file->checksums ||
        tm_checksums_note(file->checksums, (TmSummable){read_plainly, loan}, data, size, offset, &why))
        return true;
    return tm_loan_check(loan, error) &&
           (why->code == EBADMSG ? tm_fail(error, EIO, "%s: %s", tm_file_path(file), why->message)
                                 : tm_fail(error, why->code, "%s", why->message));
}

bool tm_loan_note_read(const TmLoan *loan, uint64_t size, uint64_t offset, GError **error)
{
    return tm_loan_note_bytes(loan, NULL, size, offset, error);
}

bool tm_loan_read(const TmLoan *loan, void *data, size_t size, uint64_t offset, GError **error)
{
    return read_plainly(loan, data, size, offset, error) &&
           tm_loan_note_bytes(loan, data, size, offset, error);
}

bool tm_file_sample(TmFile *file, TmSampling sampling, uint64_t *sample, GError **error)
{
    *sample = file->version;
    if (file->operations)
        return true;
    g_auto(TmLoan) loan = {0};
    if (!tm_file_borrow(file, &loan, error))
        return false;
    if (!tm_sample(loan.fd, file->size, sampling, sample))
        return tm_fail_errno(error, "cannot read %s", file->path);
    if (!tm_loan_check(&loan, error))
        return false;
    file->sampling = sampling;
    file->sample = *sample;
    *sample = file->version ? file->version : *sample;
    return true;
}

bool tm_file_check(TmFile *file, GError **error)
{
    g_auto(TmLoan) loan = {0};
    return tm_file_borrow(file, &loan, error) && tm_loan_check(&loan, error);
}

bool tm_file_read(TmFile *file, void *data, size_t size, uint64_t offset, GError **error)
{
    g_auto(TmLoan) loan = {0};
    return tm_file_borrow(file, &loan, error) && tm_loan_read(&loan, data, size, offset, error) &&
           tm_loan_check(&loan, error);
}

GBytes *tm_file_read_bytes(TmFile *file, size_t size, uint64_t offset, GError **error)
{
    g_autofree char *data = g_try_malloc(size + 1);
    if (!data) {
        tm_set_error(error, ENOMEM, "no memory to read %zu bytes of %s", size, file->path);
        return NULL;
    }
    if (!tm_file_read(file, data, size, offset, error))
        return NULL;
    data[size] = '\0';
    return g_bytes_new_take(g_steal_pointer(&data), size);
}

GBytes *tm_file_read_whole(TmFile *file, size_t limit, const char *too_large, GError **error)
{
    if (file && file->size > limit) {
        tm_set_error(error, EFBIG, "%s: %s", tm_file_path(file), too_large);
        return NULL;
    }
    return file ? tm_file_read_bytes(file, file->size, 0, error) : NULL;
}

GBytes *tm_read_whole(const char *path, size_t limit, const char *too_large, GError **error)
{
    g_autoptr(TmFile) file = tm_file_open(path, error);
    return tm_file_read_whole(file, limit, too_large, error);
}

bool tm_file_clone(TmFile *file, uint64_t offset, uint64_t size, int fd, uint64_t to, int *refusal,
                   GError **error)
{
    g_auto(TmLoan) loan = {0};
    if (!tm_file_borrow(file, &loan, error))
        return false;
    *refusal =
        ioctl(fd, FICLONERANGE, &(struct file_clone_range){loan.fd, offset, size, to}) == 0 ? 0 : errno;
    if (*refusal == EIO || *refusal == ENOSPC || *refusal == EDQUOT)
        return tm_fail_errno(error, "cannot clone from %s", file->path);
    return (*refusal || tm_loan_note_read(&loan, size, offset, error)) && tm_loan_check(&loan, error);
}

bool tm_file_copy(TmFile *file, uint64_t offset, uint64_t size, int fd, uint64_t to, GError **error)
{
    g_auto(TmLoan) loan = {0};
    if (!tm_file_borrow(file, &loan, error))
        return false;
    uint64_t done = 0;
    /* Whatever stops the kernel's copy, the plain one below either works or tells which side failed. */
    while (done < size && !file->operations) {
        off_t in = (off_t)(offset + done);
        off_t out = (off_t)(to + done);
        ssize_t count = copy_file_range(loan.fd, &in, fd, &out, size - done, 0);
        if (count <= 0)
            break;
        done += (uint64_t)count;
    }
    if (!tm_loan_note_read(&loan, done, offset, error))
        return false;
    g_autofree char *buffer = g_malloc(MIN(size - done, COPY_BUFFER));
    while (done < size) {
        size_t count = MIN(size - done, COPY_BUFFER);
        if (!tm_loan_read(&loan, buffer, count, offset + done, error))
            return false;
        if (!tm_pwrite(fd, buffer, count, to + done))
            return tm_fail_errno(error, "cannot write");
        done += count;
    }
    return tm_loan_check(&loan, error);
}
