/* Opening, reading and closing. */
#include "vfs/handle.h"

#include "stage/blob.h"
#include "stage/record.h"
#include "vfs/content.h"

#include <fcntl.h>
#include <string.h>

int tm_node_failure(TmVfs *vfs, const TmNode *node, const GError *error)
{
    g_autofree char *path = tm_node_path(node, NULL);
    return tm_log_failure(vfs, path, error);
}

bool tm_handle_use(TmVfs *vfs, TmHandle *handle, TmBlob *blob, GError **error)
{
    if (!tm_blob_use(blob, error))
        return false;
    if (handle && handle->held != blob && tm_blob_use(blob, NULL)) {
        tm_blob_done(vfs, handle->held);
        handle->held = blob;
    }
    return true;
}

void tm_handle_free(TmVfs *vfs, TmHandle *handle)
{
    g_hash_table_remove(vfs->handles, handle);
    tm_blob_done(vfs, handle->held);
    if (handle->writes) {
        handle->node->detail->writers--;
        vfs->writers--;
        vfs->changed_at = g_get_monotonic_time();
        tm_content_drop_spare(vfs, handle->node);
    }
    g_clear_pointer(&handle->listing, g_array_unref);
    tm_node_unref(vfs, handle->node, 1);
    g_free(handle);
}

static int open_for_writing(TmVfs *vfs, TmHandle *handle, int flags)
{
    TmNode *node = handle->node;
    if (!vfs->output || node->folder)
        return node->folder ? EISDIR : EROFS;
    handle->writes = true;
    tm_node_detail(vfs, node)->writers++;
    vfs->writers++;
    int failure = flags & O_TRUNC ? tm_truncate(vfs, node, NULL, 0) : 0;
    if (failure)
        return failure;

    g_autoptr(GError) why = NULL;
    TmContent content = tm_node_content(node);
    TmVerdict verdict = content.blob ? tm_judge(content, tm_role_of(node), &why) : TM_VERDICT_UNFINISHED;
    if (verdict == TM_VERDICT_GOOD)
        handle->found = content.blob->number;
    if (flags & O_APPEND)
        handle->run = tm_node_size(vfs, node);
    return verdict == TM_VERDICT_UNKNOWN ? tm_node_failure(vfs, node, why) : 0;
}

/* Without this the kernel would serve a changed source from its cache, or not, by chance. */
static int check_origin(TmVfs *vfs, const TmNode *node)
{
    TmContent content = tm_node_content(node);
    if (content.blob || !content.origin || !content.origin->file)
        return 0;
    g_autoptr(GError) error = NULL;
    tm_unlock(vfs);
    bool ok = tm_file_check(content.origin->file, &error);
    tm_lock(vfs);
    return ok ? 0 : tm_log_failure(vfs, NULL, error);
}

int tm_vfs_open(TmVfs *vfs, TmIno ino, int flags, TmOpened *opened)
{
    TM_LOCKED(vfs);
    TmNode *node = tm_node_get(vfs, ino);
    if (!node)
        return ESTALE;
    TmHandle *handle = g_new0(TmHandle, 1);
    handle->node = node;
    node->refs++;
    g_hash_table_add(vfs->handles, handle);

    bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
    int failure = writes ? open_for_writing(vfs, handle, flags) : 0;
    if (!failure)
        failure = check_origin(vfs, node);
    if (failure) {
        tm_handle_free(vfs, handle);
        return failure;
    }
    *opened =
        (TmOpened){handle, tm_node_size(vfs, node), !node->detail || !node->detail->written, !node->opened};
    node->opened = true;
    if (node->detail)
        node->detail->written = false;
    return 0;
}

static bool read_origin(const TmVfs *vfs, const TmTensor *origin, size_t size, uint64_t offset,
                        TmSlice *slice, GError **error)
{
    if (origin->dtype)
        return tm_view_slice(origin, &vfs->config->style, size, offset, slice, error);
    const char *text = g_bytes_get_data(((const TmMetadataOrigin *)origin)->text, NULL);
    offset = MIN(offset, origin->size);
    size = MIN(size, origin->size - offset);
    memcpy(tm_slice_allocate(slice, size), text + offset, size);
    return true;
}

static bool read_blob(int fd, size_t size, uint64_t offset, TmSlice *slice, GError **error)
{
    ssize_t count = tm_pread(fd, tm_slice_allocate(slice, size), size, offset);
    if (count < 0)
        return tm_fail_errno(error, "cannot read the staged file");
    slice->pieces[0].iov_len = (size_t)count;
    return true;
}

int tm_vfs_read(TmVfs *vfs, TmHandle *handle, size_t size, uint64_t offset, TmSlice *slice)
{
    TM_LOCKED(vfs);
    g_autoptr(GError) error = NULL;
    TmContent content = tm_node_content(handle->node);
    TmBlob *blob = content.blob;
    if (!blob && !content.origin)
        return EISDIR;
    if (blob && !tm_handle_use(vfs, handle, blob, &error))
        return tm_node_failure(vfs, handle->node, error);
    int fd = blob ? blob->fd : -1;
    if (blob)
        size = offset < blob->size ? MIN(size, blob->size - offset) : 0;

    tm_unlock(vfs);
    bool ok = blob ? read_blob(fd, size, offset, slice, &error)
                   : read_origin(vfs, content.origin, size, offset, slice, &error);
    tm_lock(vfs);
    tm_blob_done(vfs, blob);
    return ok ? 0 : tm_node_failure(vfs, handle->node, error);
}

int tm_vfs_fsync(TmVfs *vfs, TmHandle *handle)
{
    TM_LOCKED(vfs);
    if (handle->error || !vfs->output)
        return handle->error;
    g_autoptr(GError) error = NULL;
    TmBlob *blob = tm_node_content(handle->node).blob;
    bool ok = tm_blobs_sync(vfs, &blob, blob != NULL, &error) && tm_record_sync(vfs, &error);
    return ok ? 0 : tm_node_failure(vfs, handle->node, error);
}

void tm_vfs_release(TmVfs *vfs, TmHandle *handle)
{
    TM_LOCKED(vfs);
    tm_handle_free(vfs, handle);
}

GArray *tm_vfs_open_for_writing(TmVfs *vfs)
{
    TM_LOCKED(vfs);
    GArray *inos = g_array_new(FALSE, FALSE, sizeof(TmIno));
    GHashTableIter iter;
    gpointer key = NULL;
    for (g_hash_table_iter_init(&iter, vfs->handles); g_hash_table_iter_next(&iter, &key, NULL);) {
        const TmHandle *handle = key;
        TmIno ino = handle->node->ino;
        if (handle->writes)
            g_array_append_val(inos, ino);
    }
    return inos;
}
