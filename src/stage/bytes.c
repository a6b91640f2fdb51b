#include "stage/bytes.h"

#include "format/sum.h"

#include <fcntl.h>
#include <unistd.h>

ssize_t tm_blob_read(TmBlob *blob, void *out, size_t size, uint64_t offset, pthread_mutex_t *lock,
                     GError **error)
{
    int fd = blob->fd;
    pthread_mutex_unlock(lock);
    ssize_t count = tm_pread(fd, out, size, offset);
    if (count < 0)
        tm_set_errno(error, "cannot read the staged file");
    pthread_mutex_lock(lock);
    return count;
}

bool tm_blob_write(TmBlob *blob, const char *data, size_t size, uint64_t offset, pthread_mutex_t *lock,
                   GError **error)
{
    int fd = blob->fd;
    uint64_t before = blob->size;
    pthread_mutex_unlock(lock);
    uint64_t replaced = 0;
    uint64_t added = tm_sum(data, size, offset);
    bool ok = ((offset >= before || tm_sum_range(fd, offset, size, &replaced)) &&
               tm_pwrite(fd, data, size, offset)) ||
              tm_fail_errno(error, "a write failed");
    pthread_mutex_lock(lock);
    tm_blob_changed(blob, offset);
    if (ok) {
        blob->size = MAX(before, offset + size);
        blob->sum += added - replaced;
    }
    return ok;
}

bool tm_blob_resize(TmBlob *blob, uint64_t size, pthread_mutex_t *lock, GError **error)
{
    uint64_t cut_off = 0;
    uint64_t tail = blob->size - MIN(size, blob->size);
    int fd = blob->fd;
    pthread_mutex_unlock(lock);
    bool ok = tm_sum_range(fd, size, tail, &cut_off);
    pthread_mutex_lock(lock);
    /* Under the lock, so that nobody judges the blob by a size that it no longer has. */
    if (!ok || ftruncate(fd, (off_t)size) != 0)
        return tm_fail_errno(error, "a truncate failed");
    tm_blob_changed(blob, MIN(size, blob->size));
    tm_blob_drop_twin(blob);
    tm_ranges_clip(&blob->written, size);
    blob->size = size;
    blob->sum -= cut_off;
    return true;
}

bool tm_blob_reserve(TmBlob *blob, uint64_t offset, uint64_t size, pthread_mutex_t *lock, GError **error)
{
    int fd = blob->fd;
    pthread_mutex_unlock(lock);
    bool ok = tm_reserve(fd, offset, size) || tm_fail_errno(error, "cannot reserve space");
    pthread_mutex_lock(lock);
    return ok;
}

bool tm_blob_flush(TmBlob *blob, pthread_mutex_t *lock, GError **error)
{
    int fd = fcntl(blob->fd, F_DUPFD_CLOEXEC, 0);
    pthread_mutex_unlock(lock);
    bool ok = fd < 0 || close(fd) == 0 || tm_fail_errno(error, "a write failed");
    pthread_mutex_lock(lock);
    return ok;
}
