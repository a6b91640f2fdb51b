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

TmBlob *tm_blob_adopt(TmVfs *vfs, const char *file_name)
{
    char *end = NULL;
    uint64_t number = g_ascii_strtoull(file_name, &end, 10);
    if (!g_ascii_isdigit(*file_name) || *end != '-' || strchr(end, '/') || number == 0 ||
        number >= TM_MAX_BYTES)
        return NULL;
    g_autofree char *path = g_build_filename(vfs->staged, file_name, NULL);
    TmBlob *blob = g_new(TmBlob, 1);
    *blob = (TmBlob){
        .number = number, .file = tm_file_new_unwatched(path), .refs = 1, .fd = -1, .unsynced = true};
    vfs->last_blob = MAX(vfs->last_blob, number);
    return blob;
}

TmBlob *tm_blob_create(TmVfs *vfs, const char *name, GError **error)
{
    g_autofree char *file_name = g_strdup_printf("%" PRIu64 "-%.200s", vfs->last_blob + 1, name);
    g_strcanon(file_name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.", '_');
    TmBlob *blob = tm_blob_adopt(vfs, file_name);
    g_auto(TmFd) fd = tm_create(tm_file_path(blob->file), 0666, error);
    if (fd >= 0)
        return blob;
    tm_blob_unref(vfs, blob);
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

void tm_blob_unref(TmVfs *vfs, TmBlob *blob)
{
    if (!blob || --blob->refs > 0)
        return;
    if (!vfs->doomed)
        vfs->doomed = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(vfs->doomed, g_strdup(tm_file_path(blob->file)));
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

void tm_blob_done(TmVfs *vfs, TmBlob *blob)
{
    if (blob && --blob->users == 0)
        tm_close(g_steal_fd(&blob->fd));
    tm_blob_unref(vfs, blob);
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

bool tm_blobs_sync(TmVfs *vfs, TmBlob *const *blobs, size_t count, GError **error)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new();
    for (size_t i = 0; i < count; i++) {
        tm_blob_ref(blobs[i])->precious = true;
        if (blobs[i]->unsynced)
            g_ptr_array_add(paths, (char *)tm_file_path(blobs[i]->file));
    }
    tm_unlock(vfs);
    bool ok = sync_files(vfs->staged, paths, error);
    tm_lock(vfs);
    for (size_t i = 0; i < count; i++) {
        /* Any other may have been written to meanwhile. */
        if (ok && blobs[i]->sealed)
            blobs[i]->unsynced = false;
        tm_blob_unref(vfs, blobs[i]);
    }
    return ok;
}
