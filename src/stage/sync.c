#include "stage/sync.h"

#include <fcntl.h>
#include <unistd.h>

/* Past this many files, one sync of the filesystem is quicker than one for each. */
enum { MAX_SINGLE_SYNCS = 64 };

/* What is known of a blob when the lock is released, and what the disk then says. */
typedef struct {
    TmBlob *blob;
    bool by_sum;
    bool lost;
} Trial;

static bool try_blob(Trial *trial, bool sync, GError **error)
{
    const TmBlob *blob = trial->blob;
    const char *path = tm_file_path(blob->file);
    g_auto(TmFd) fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return tm_fail_errno(error, "cannot open %s", path);
    /* Waiting for nothing is the way to hear of an error without writing. */
    trial->lost = sync ? fsync(fd) != 0
                       : sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) != 0 && errno != ENOSYS;
    if (trial->lost)
        return tm_fail_errno(error, "the disk could not store %s", path);
    uint64_t sum = 0;
    if (trial->by_sum && !tm_sum_range(fd, 0, blob->size, &sum))
        return tm_fail_errno(error, "cannot read %s", path);
    trial->lost = trial->by_sum && sum != blob->sum;
    return !trial->lost || tm_fail(error, EIO, "the disk has lost a part of %s", path);
}

/* After a failure it goes on, so that one attempt finds all the damage. */
static bool try_all(const char *folder, GArray *trials, bool sync, GError **error)
{
    bool one_by_one = sync;
    if (sync && trials->len > MAX_SINGLE_SYNCS)
        one_by_one = !tm_sync_filesystem(folder, NULL);
    bool ok = true;
    for (guint i = 0; i < trials->len; i++)
        ok &= try_blob(&g_array_index(trials, Trial, i), one_by_one, ok ? error : NULL);
    return ok && (!one_by_one || tm_sync_folder(folder, error));
}

static bool ask_disk(TmStage *stage, TmBlob *const *blobs, size_t count, bool sync, pthread_mutex_t *lock,
                     GError **error)
{
    g_autoptr(GArray) trials = g_array_new(FALSE, FALSE, sizeof(Trial));
    for (size_t i = 0; i < count; i++)
        if (blobs[i]->state != TM_BLOB_DURABLE)
            g_array_append_vals(
                trials,
                &(Trial){tm_blob_ref(blobs[i]), .by_sum = tm_blob_is_version(blobs[i]) && !blobs[i]->watch},
                1);
    bool ok = true;
    if (trials->len) {
        pthread_mutex_unlock(lock);
        ok = try_all(stage->blobs.folder, trials, sync, error);
        pthread_mutex_lock(lock);
    }
    for (guint i = 0; i < trials->len; i++) {
        const Trial *trial = &g_array_index(trials, Trial, i);
        if (trial->lost)
            (void)tm_stage_declare(stage, trial->blob, TM_BLOB_DAMAGED, NULL);
        tm_blob_unref(trial->blob);
    }
    /* Another thread may have been the one to hear of it. */
    for (size_t i = 0; ok && i < count; i++)
        ok = blobs[i]->state != TM_BLOB_DAMAGED ||
             tm_fail(error, EIO, "a write into %s failed", tm_file_path(blobs[i]->file));
    return ok;
}

bool tm_blobs_check(TmStage *stage, TmBlob *const *blobs, size_t count, pthread_mutex_t *lock, GError **error)
{
    return ask_disk(stage, blobs, count, false, lock, error);
}

bool tm_blobs_sync(TmStage *stage, TmBlob *const *blobs, size_t count, pthread_mutex_t *lock, GError **error)
{
    return ask_disk(stage, blobs, count, true, lock, error);
}

bool tm_blobs_secure(TmStage *stage, TmBlob *const *blobs, size_t count, pthread_mutex_t *lock,
                     GError **error)
{
    bool ok = ask_disk(stage, blobs, count, true, lock, error);
    for (size_t i = 0; ok && i < count; i++) {
        /* Without this record a resume only has to read the file. */
        if (blobs[i]->state != TM_BLOB_DURABLE)
            (void)tm_stage_declare(stage, blobs[i], TM_BLOB_DURABLE, NULL);
        blobs[i]->state = TM_BLOB_DURABLE;
        tm_blob_unwatch(blobs[i]);
    }
    return ok;
}
