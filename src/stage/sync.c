#include "stage/sync.h"

#include "format/sum.h"

#include <fcntl.h>
#include <unistd.h>

/* Past this many files, one sync of the filesystem is quicker than one for each. */
enum { MAX_SINGLE_SYNCS = 64 };

/* What is known of a blob when the lock is released, and what the disk then says. */
typedef struct {
    TmBlob *blob;
    TmStub *stub;
    uint64_t size;
    uint64_t sum;
    bool durable;
    bool by_sum;
    bool lost;
} Trial;

static bool try_file(Trial *trial, bool sync, GError **error)
{
    const char *path = tm_file_path(trial->blob->file);
    g_auto(TmFd) fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return tm_fail_errno(error, "cannot open %s", path);
    /* Waiting for nothing is the way to hear of an error without writing. */
    trial->lost = sync ? fsync(fd) != 0
                       : sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) != 0 && errno != ENOSYS;
    if (trial->lost)
        return tm_fail_errno(error, "the disk could not store %s", path);
    uint64_t sum = 0;
    g_autoptr(GString) text = trial->by_sum && trial->stub ? tm_stub_text(trial->stub, trial->size) : NULL;
    if (trial->by_sum && !tm_sum_range(fd, 0, text ? text->len : trial->size, &sum))
        return tm_fail_errno(error, "cannot read %s", path);
    trial->lost = trial->by_sum && sum != (text ? tm_sum(text->str, text->len, 0) : trial->sum);
    return !trial->lost || tm_fail(error, EIO, "the disk has lost a part of %s", path);
}

/* A failure of a pile does not tell whose bytes it hit, so the sums must. */
static bool try_slot(Trial *trial, GHashTable *asked, bool sync, GError **error)
{
    TmPile *pile = trial->stub->slot->pile;
    bool ok = !g_hash_table_add(asked, pile) || tm_pile_ask(pile, sync, error);
    ok &= tm_stub_confirm(trial->stub, trial->size, trial->sum, ok ? error : NULL);
    trial->lost |= trial->stub->lost;
    return ok;
}

/* After a failure it goes on, so that one attempt finds all the damage. */
static bool try_all(const char *folder, GArray *trials, size_t files, bool sync, GError **error)
{
    bool one_by_one = sync && files > 0;
    if (sync && files > MAX_SINGLE_SYNCS)
        one_by_one = !tm_sync_filesystem(folder, NULL);
    g_autoptr(GHashTable) asked = g_hash_table_new(NULL, NULL);
    bool ok = true;
    for (guint i = 0; i < trials->len; i++) {
        Trial *trial = &g_array_index(trials, Trial, i);
        ok &= trial->durable || try_file(trial, one_by_one, ok ? error : NULL);
        ok &= !trial->stub || try_slot(trial, asked, sync, ok ? error : NULL);
    }
    return ok && (!one_by_one || tm_sync_folder(folder, error));
}

static bool ask_disk(TmStage *stage, TmBlob *const *blobs, size_t count, bool sync, pthread_mutex_t *lock,
                     GError **error)
{
    g_autoptr(GArray) trials = g_array_new(FALSE, FALSE, sizeof(Trial));
    size_t files = 0;
    for (size_t i = 0; i < count; i++) {
        TmBlob *blob = blobs[i];
        bool durable = blob->state == TM_BLOB_DURABLE;
        files += !durable;
        if (!durable || blob->stub)
            g_array_append_vals(trials,
                                &(Trial){tm_blob_ref(blob), blob->stub, blob->size, blob->sum, durable,
                                         .by_sum = tm_blob_is_version(blob) && !blob->watch},
                                1);
    }
    bool ok = true;
    if (trials->len) {
        pthread_mutex_unlock(lock);
        ok = try_all(stage->blobs.folder, trials, files, sync, error);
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
