#include "stage/blob.h"

#include "format/metadata.h"
#include "format/safetensors/header.h"
#include "tensor/npy_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* Past this many files, one sync of the filesystem is quicker than one for each. */
enum { MAX_SINGLE_SYNCS = 64 };

struct TmBlobs {
    char *folder;
    uint64_t last_number;
    pthread_mutex_t doomed_lock;
    GSList *doomed; /* paths */
};

TmBlobs *tm_blobs_new(const char *folder)
{
    TmBlobs *blobs = g_new(TmBlobs, 1);
    *blobs = (TmBlobs){.folder = g_strdup(folder), .doomed_lock = PTHREAD_MUTEX_INITIALIZER};
    return blobs;
}

void tm_blobs_free(TmBlobs *blobs)
{
    g_slist_free_full(blobs->doomed, g_free);
    g_free(blobs->folder);
    g_free(blobs);
}

const char *tm_blobs_folder(const TmBlobs *blobs)
{
    return blobs->folder;
}

void tm_blobs_reap(TmBlobs *blobs)
{
    pthread_mutex_lock(&blobs->doomed_lock);
    GSList *doomed = g_steal_pointer(&blobs->doomed);
    pthread_mutex_unlock(&blobs->doomed_lock);
    /* One that stays is swept with the work folder, or by the next resume. */
    for (const GSList *path = doomed; path; path = path->next)
        (void)unlink(path->data);
    g_slist_free_full(doomed, g_free);
}

TmBlob *tm_blob_adopt(TmBlobs *blobs, const char *file_name)
{
    char *end = NULL;
    uint64_t number = g_ascii_strtoull(file_name, &end, 10);
    if (!g_ascii_isdigit(*file_name) || *end != '-' || strchr(end, '/') || number == 0 ||
        number >= TM_MAX_BYTES)
        return NULL;
    g_autofree char *path = g_build_filename(blobs->folder, file_name, NULL);
    TmBlob *blob = g_new(TmBlob, 1);
    *blob = (TmBlob){.home = blobs,
                     .number = number,
                     .file = tm_file_new_unwatched(path),
                     .refs = 1,
                     .fd = -1,
                     .unsynced = true};
    blobs->last_number = MAX(blobs->last_number, number);
    return blob;
}

TmBlob *tm_blob_create(TmBlobs *blobs, const char *name, GError **error)
{
    g_autofree char *file_name = g_strdup_printf("%" PRIu64 "-%.200s", blobs->last_number + 1, name);
    g_strcanon(file_name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.", '_');
    TmBlob *blob = tm_blob_adopt(blobs, file_name);
    g_auto(TmFd) fd = tm_create(tm_file_path(blob->file), 0666, error);
    if (fd >= 0)
        return blob;
    tm_blob_unref(blob);
    return NULL;
}

const char *tm_blob_file_name(const TmBlob *blob)
{
    return strrchr(tm_file_path(blob->file), '/') + 1;
}

TmBlob *tm_blob_ref(TmBlob *blob)
{
    if (blob)
        blob->refs++;
    return blob;
}

void tm_blob_unref(TmBlob *blob)
{
    if (!blob || --blob->refs > 0)
        return;
    TmBlobs *blobs = blob->home;
    pthread_mutex_lock(&blobs->doomed_lock);
    blobs->doomed = g_slist_prepend(blobs->doomed, g_strdup(tm_file_path(blob->file)));
    pthread_mutex_unlock(&blobs->doomed_lock);
    tm_blob_changed(blob, 0);
    tm_file_free(blob->file);
    g_free(blob);
}

bool tm_blob_use(TmBlob *blob, GError **error)
{
    if (blob->users == 0 && (blob->fd = open(tm_file_path(blob->file), O_RDWR | O_NOFOLLOW | O_CLOEXEC)) < 0)
        return tm_fail_errno(error, "cannot open %s", tm_file_path(blob->file));
    blob->users++;
    blob->refs++;
    return true;
}

void tm_blob_done(TmBlob *blob)
{
    if (blob && --blob->users == 0)
        tm_close(g_steal_fd(&blob->fd));
    tm_blob_unref(blob);
}

void tm_blob_changed(TmBlob *blob, uint64_t offset)
{
    blob->unsynced = true;
    g_clear_pointer(&blob->metadata, g_tree_unref);
    g_clear_error(&blob->metadata_problem);
    if (blob->parsed && blob->header == TM_NPY_OK && offset >= blob->npy.tensor.offset)
        return;
    blob->parsed = false;
    tm_npy_file_clear(&blob->npy);
    g_clear_error(&blob->npy_problem);
}

bool tm_blob_parse(TmBlob *blob, GError **error)
{
    if (!blob->parsed)
        blob->parsed =
            tm_npy_file_parse(blob->file, blob->size, &blob->npy, &blob->header, &blob->npy_problem, error);
    return blob->parsed;
}

bool tm_blob_parse_metadata(TmBlob *blob, GError **error)
{
    if (blob->metadata || blob->metadata_problem)
        return true;
    if (blob->size > TM_MAX_HEADER) {
        tm_set_error(&blob->metadata_problem, EFBIG, "over the limit of 100,000,000 bytes");
        return true;
    }
    g_autoptr(GBytes) text = tm_file_read_bytes(blob->file, blob->size, 0, error);
    if (text)
        blob->metadata = tm_metadata_parse(text, &blob->metadata_problem);
    return text != NULL;
}

static bool sync_files(const char *folder, const GPtrArray *paths, GError **error)
{
    if (paths->len > MAX_SINGLE_SYNCS) {
        g_auto(TmFd) fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        return (fd >= 0 && syncfs(fd) == 0) || tm_fail_errno(error, "cannot sync %s", folder);
    }
    for (guint i = 0; i < paths->len; i++) {
        int fd = open(paths->pdata[i], O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0)
            return tm_fail_errno(error, "cannot open %s", (char *)paths->pdata[i]);
        if (!tm_sync_and_close(&fd, paths->pdata[i], error))
            return false;
    }
    return paths->len == 0 || tm_sync_folder(folder, error);
}

bool tm_blobs_sync(TmBlob *const *blobs, size_t count, pthread_mutex_t *lock, GError **error)
{
    if (count == 0)
        return true;
    g_autoptr(GPtrArray) paths = g_ptr_array_new();
    for (size_t i = 0; i < count; i++) {
        tm_blob_ref(blobs[i])->precious = true;
        if (blobs[i]->unsynced)
            g_ptr_array_add(paths, (char *)tm_file_path(blobs[i]->file));
    }
    pthread_mutex_unlock(lock);
    bool ok = sync_files(blobs[0]->home->folder, paths, error);
    pthread_mutex_lock(lock);
    for (size_t i = 0; i < count; i++) {
        /* Any other may have been written to meanwhile. */
        if (ok && blobs[i]->sealed)
            blobs[i]->unsynced = false;
        tm_blob_unref(blobs[i]);
    }
    return ok;
}
