#include "stage/verify.h"

#include <fcntl.h>
#include <unistd.h>

/* A missing file is empty. Unless it is durable, the disk is asked: the cache may hold what never got there.
 */
static bool measure(const TmBlob *blob, bool *exists, uint64_t *size, uint64_t *sum, GError **error)
{
    const char *path = tm_file_path(blob->file);
    g_auto(TmFd) fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    struct stat st;
    *exists = fd >= 0;
    if (fd < 0 || fstat(fd, &st) != 0)
        return (fd < 0 && errno == ENOENT) || tm_fail_errno(error, "cannot read %s", path);
    *size = (uint64_t)st.st_size;
    *sum = blob->sum;
    if (blob->state == TM_BLOB_DAMAGED || (blob->state == TM_BLOB_DURABLE && *size == blob->size))
        return true;
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return tm_sum_range(fd, 0, *size, sum) || tm_fail_errno(error, "cannot read %s", path);
}

static bool verify(TmBlob *blob, GError **error)
{
    bool exists = false;
    uint64_t size = 0;
    uint64_t sum = 0;
    if (!measure(blob, &exists, &size, &sum, error))
        return false;
    bool whole = exists && blob->state >= TM_BLOB_WHOLE && size == blob->size && sum == blob->sum;
    if (blob->state != TM_BLOB_DAMAGED)
        blob->state = whole ? TM_BLOB_DURABLE : TM_BLOB_UNFINISHED;
    blob->written.prefix = whole ? size : 0;
    blob->size = size;
    blob->sum = sum;
    return true;
}

bool tm_blobs_verify(TmBlobs *blobs, GHashTable *named, GError **error)
{
    g_autoptr(GList) all = g_hash_table_get_values(named);
    bool synced = false;
    for (const GList *each = all; each; each = each->next) {
        TmBlob *blob = each->data;
        if (blob->refs == 1)
            continue;
        if (blob->state != TM_BLOB_DURABLE && !synced && !(synced = tm_sync_filesystem(blobs->folder, error)))
            return false;
        if (!verify(blob, error))
            return false;
    }
    return true;
}
