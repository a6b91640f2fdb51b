#include "stage/bytes.h"

#include "format/sum.h"

#include <fcntl.h>
#include <unistd.h>

ssize_t tm_blob_read(TmBlob *blob, void *out, size_t size, uint64_t offset, pthread_mutex_t *lock,
                     GError **error)
{
    if (!blob->stub) {
        int fd = blob->fd;
        pthread_mutex_unlock(lock);
        ssize_t count = tm_pread(fd, out, size, offset);
        if (count < 0)
            tm_set_errno(error, "cannot read the staged file");
        pthread_mutex_lock(lock);
        /* It may have become a stub meanwhile. */
        if (count < 0 || !blob->stub)
            return count;
        size = offset < blob->size ? MIN(size, blob->size - offset) : 0;
    }
    pthread_mutex_unlock(lock);
    bool ok = tm_file_read(blob->file, out, size, offset, error);
    pthread_mutex_lock(lock);
    return ok ? (ssize_t)size : -1;
}

/* The descriptor of its pile, or -1. */
static int pile_fd(const TmBlob *blob)
{
    return blob->stub && blob->stub->holds_fd ? blob->stub->slot->pile->fd : -1;
}

static bool write_stub(const TmBlob *blob, uint64_t size)
{
    g_autoptr(GString) text = tm_stub_text(blob->stub, size);
    return tm_pwrite(blob->fd, text->str, text->len, 0);
}

/* `before` is the size so far. Gives the sum of the bytes that it replaces. */
static bool write_bytes(const TmBlob *blob, int pile, uint64_t before, const char *data, size_t size,
                        uint64_t offset, uint64_t *replaced)
{
    const TmStub *stub = blob->stub;
    if (!stub)
        return (offset >= before || tm_sum_range(blob->fd, offset, size, replaced)) &&
               tm_pwrite(blob->fd, data, size, offset);
    size_t header = g_bytes_get_size(stub->header);
    size_t skip = offset < header ? MIN(size, header - offset) : 0;
    return (offset >= before || tm_stub_sum(stub, pile, offset, size, replaced)) &&
           (skip == size ||
            tm_slot_write(stub->slot, pile, data + skip, size - skip, offset + skip - header)) &&
           write_stub(blob, MAX(before, offset + size));
}

bool tm_blob_write(TmBlob *blob, const char *data, size_t size, uint64_t offset, pthread_mutex_t *lock,
                   GError **error)
{
    int pile = pile_fd(blob);
    uint64_t before = blob->size;
    pthread_mutex_unlock(lock);
    uint64_t replaced = 0;
    uint64_t added = tm_sum(data, size, offset);
    bool ok = write_bytes(blob, pile, before, data, size, offset, &replaced) ||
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
    if (!ok || !(blob->stub ? write_stub(blob, size) : ftruncate(fd, (off_t)size) == 0))
        return tm_fail_errno(error, "a truncate failed");
    tm_blob_changed(blob, MIN(size, blob->size));
    tm_blob_drop_twin(blob);
    tm_ranges_clip(&blob->written, size);
    blob->size = size;
    blob->sum -= cut_off;
    return true;
}

static bool reserve_slot(const TmStub *stub, int pile, uint64_t offset, uint64_t size)
{
    size_t header = g_bytes_get_size(stub->header);
    uint64_t start = MAX(offset, header);
    uint64_t end = MIN(offset + size, tm_stub_end(stub));
    return start >= end || tm_slot_reserve(stub->slot, pile, start - header, end - start);
}

bool tm_blob_pile(TmBlob *blob, GBytes *header, uint64_t length, pthread_mutex_t *lock, GError **error)
{
    TmPiles *piles = &blob->home->piles;
    pthread_mutex_unlock(lock);
    TmSlot *slot = tm_piles_append(piles, length);
    pthread_mutex_lock(lock);
    if (!slot)
        return true;
    TmStub *stub = tm_stub_new(blob->number, slot, g_bytes_ref(header));
    if (!tm_blob_attach(blob, stub)) {
        tm_stub_free(stub);
        tm_piles_release(piles, slot);
        return true;
    }
    /* The cut gives back any space that the writer has reserved, which the slot then takes. */
    g_autoptr(GString) text = tm_stub_text(stub, blob->size);
    return (write_stub(blob, blob->size) && ftruncate(blob->fd, (off_t)text->len) == 0 &&
            reserve_slot(stub, pile_fd(blob), 0, blob->reserved)) ||
           tm_fail_errno(error, "a write failed");
}

bool tm_blob_reserve(TmBlob *blob, uint64_t offset, uint64_t size, pthread_mutex_t *lock, GError **error)
{
    const TmStub *stub = blob->stub;
    int fd = stub ? pile_fd(blob) : blob->fd;
    pthread_mutex_unlock(lock);
    bool ok = (stub ? reserve_slot(stub, fd, offset, size) : tm_reserve(fd, offset, size)) ||
              tm_fail_errno(error, "cannot reserve space");
    pthread_mutex_lock(lock);
    if (ok)
        blob->reserved = MAX(blob->reserved, offset + size);
    return ok;
}

static bool flush(int fd, GError **error)
{
    int copy = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return copy < 0 || close(copy) == 0 || tm_fail_errno(error, "a write failed");
}

bool tm_blob_flush(TmBlob *blob, pthread_mutex_t *lock, GError **error)
{
    int pile = pile_fd(blob);
    pthread_mutex_unlock(lock);
    bool piled = flush(pile, error);
    bool ok = piled && flush(blob->fd, error);
    pthread_mutex_lock(lock);
    /* The failed write may be another blob's. */
    if (!piled)
        blob->stub->slot->pile->doubts++;
    return ok;
}
