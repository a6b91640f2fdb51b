/* Opening, reading and closing. */
#include "stage/bytes.h"
#include "vfs/content.h"
#include "vfs/durable/whole.h"
#include "vfs/live/names.h"
#include "vfs/live/refresh.h"
#include "vfs/write.h"

#include <fcntl.h>

static void release(TmVfs *vfs, TmHandle *handle)
{
    TmNode *node = handle->node;
    GList *writing = handle->writing;
    if (writing)
        tm_await_turn(vfs, node);
    if (handle->shown)
        tm_live_close(node);
    g_hash_table_remove(vfs->handles, handle);
    if (writing) {
        vfs->writing = g_list_delete_link(vfs->writing, writing);
        vfs->changed_at = g_get_monotonic_time();
        node->detail->writers--;
        pthread_cond_broadcast(&vfs->freed);
        tm_whole_review(vfs, node);
        tm_content_drop_spares(vfs, node);
    }
    tm_node_unref(vfs->tree, node, 1);
}

static int open_for_writing(TmVfs *vfs, TmHandle *handle, int flags)
{
    TmNode *node = handle->node;
    handle->writing = vfs->writing = g_list_prepend(vfs->writing, handle);
    tm_node_detail(vfs->tree, node)->writers++;
    int failure = flags & O_TRUNC ? tm_truncate(vfs, node, NULL, 0) : 0;
    if (failure)
        return failure;

    g_autoptr(GError) why = NULL;
    TmContent content = tm_node_content(node);
    TmVerdict verdict = content.blob ? tm_judge(content, tm_role_of(vfs, node), &why) : TM_VERDICT_WANTING;
    if (verdict == TM_VERDICT_GOOD)
        handle->found = content.blob->number;
    handle->holes = tm_holes_begin((flags & O_ACCMODE) == O_WRONLY, tm_node_size(vfs->tree, node));
    if (flags & O_APPEND)
        handle->run = tm_node_size(vfs->tree, node);
    return verdict == TM_VERDICT_UNKNOWN ? tm_node_failure(vfs, node, why) : 0;
}

/* Without this the kernel would serve a changed source from its cache, or not, by chance. */
static int check_origin(TmVfs *vfs, const TmHandle *handle)
{
    TmContent content = tm_node_content(handle->node);
    const TmTensor *tensor = content.blob ? NULL : tm_origin_tensor(vfs->origins, content.origin);
    const GPtrArray *items = handle->shard ? handle->shard->items : NULL;
    if (!tensor && !items)
        return 0;
    g_autoptr(GError) error = NULL;
    tm_unlock(vfs);
    bool ok = !tensor || tm_file_check(tensor->file, &error);
    g_autoptr(GHashTable) checked = items ? g_hash_table_new(NULL, NULL) : NULL;
    for (guint i = 0; ok && items && i < items->len; i++) {
        const TmItem *item = items->pdata[i];
        ok = !g_hash_table_add(checked, item->from->file) || !tm_item_is_from_source(item) ||
             tm_file_check(item->from->file, &error);
    }
    tm_lock(vfs);
    return ok ? 0 : tm_log_failure(vfs->log, NULL, error);
}

int tm_vfs_open(TmVfs *vfs, TmIno ino, int flags, pid_t caller, TmOpened *opened)
{
    TM_LOCKED(vfs);
    int failure = tm_live_refresh(vfs, ino, NULL);
    TmNode *node = tm_node_get(vfs->tree, ino);
    if (failure || !node)
        return failure ? failure : ESTALE;
    bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
    if (writes && (!vfs->stage || node->folder || (failure = tm_live_check(vfs, node))))
        return node->folder ? EISDIR : failure ? failure : EROFS;
    const TmShown *shown = tm_node_shown(node);
    if (shown && !tm_live_open(vfs, node))
        return ESTALE;
    tm_node_ref(node);
    TmHandle *handle = g_new(TmHandle, 1);
    *handle = (TmHandle){node, .reads = (flags & O_ACCMODE) != O_WRONLY, .shown = shown, .opener = caller};
    if (shown && tm_node_content(node).origin.kind == TM_ORIGIN_MADE)
        handle->shard = shown->file;
    g_hash_table_add(vfs->handles, handle);
    failure = writes ? open_for_writing(vfs, handle, flags) : 0;
    if (!failure)
        failure = check_origin(vfs, handle);
    if (failure) {
        release(vfs, handle);
        return failure;
    }
    *opened = (TmOpened){handle, tm_node_size(vfs->tree, node), !node->detail || !node->detail->written,
                         !node->opened && !node->born_live};
    node->opened = true;
    /* The kernel must never trust its pages of a shard that has had two contents. */
    if (node->detail && node->detail->content.origin.kind != TM_ORIGIN_MADE)
        node->detail->written = false;
    return 0;
}

static bool read_blob(TmVfs *vfs, TmHandle *handle, size_t size, uint64_t offset, TmSlice *slice,
                      GError **error)
{
    TmBlob *blob = handle->node->detail->content.blob;
    if (!tm_handle_use(handle, blob, error))
        return false;
    size = offset < blob->size ? MIN(size, blob->size - offset) : 0;
    ssize_t count = tm_blob_read(blob, tm_slice_allocate(slice, size), size, offset, &vfs->lock, error);
    if (count >= 0)
        slice->pieces[0].iov_len = (size_t)count;
    tm_blob_done(blob);
    return count >= 0;
}

/* The kernel's read-ahead asks for too little at a time to pay for a mapping. */
static int read_image(TmVfs *vfs, const TmNewFile *file, size_t size, uint64_t offset, TmSlice *slice)
{
    size = offset < file->image->size ? MIN(size, file->image->size - offset) : 0;
    g_autoptr(GError) error = NULL;
    if (tm_image_read(file->image, tm_slice_allocate(slice, size), size, offset, &error) >= 0)
        return 0;
    g_autofree char *path = g_build_filename(TM_LIVE_NAME, file->path, NULL);
    return tm_log_failure(vfs->log, path, error);
}

int tm_vfs_read(TmVfs *vfs, TmHandle *handle, size_t size, uint64_t offset, TmSlice *slice)
{
    if (handle->shard)
        return read_image(vfs, handle->shard, size, offset, slice);
    TM_LOCKED(vfs);
    if (tm_node_shown(handle->node)) {
        TmNewFile *file = tm_new_file_ref(tm_node_shown(handle->node)->file);
        tm_unlock(vfs);
        int failure = read_image(vfs, file, size, offset, slice);
        tm_lock(vfs);
        tm_new_file_unref(file);
        return failure;
    }
    g_autoptr(GError) error = NULL;
    TmContent content = tm_node_content(handle->node);
    if (content.blob)
        return read_blob(vfs, handle, size, offset, slice, &error)
                   ? 0
                   : tm_node_failure(vfs, handle->node, error);
    if (!content.origin.kind)
        return EISDIR;
    tm_unlock(vfs);
    bool ok = tm_origin_read(vfs->origins, content.origin, size, offset, slice, &error);
    tm_lock(vfs);
    return ok ? 0 : tm_node_failure(vfs, handle->node, error);
}

void tm_vfs_read_ahead(TmVfs *vfs)
{
    tm_ahead_prepare(vfs->origins->ahead);
}

int tm_vfs_fsync(TmVfs *vfs, TmHandle *handle)
{
    TM_LOCKED(vfs);
    if (handle->error || !vfs->stage)
        return handle->error;
    g_autoptr(GError) error = NULL;
    return tm_whole_sync(vfs, handle, &error) ? 0 : tm_node_failure(vfs, handle->node, error);
}

void tm_vfs_release(TmVfs *vfs, TmHandle *handle)
{
    TM_LOCKED(vfs);
    release(vfs, handle);
}

GArray *tm_vfs_mappable(TmVfs *vfs)
{
    TM_LOCKED(vfs);
    GArray *inos = g_array_new(FALSE, FALSE, sizeof(TmIno));
    for (const GList *handle = vfs->writing; handle; handle = handle->next)
        if (((const TmHandle *)handle->data)->reads)
            g_array_append_vals(inos, &(TmIno){tm_node_number(((const TmHandle *)handle->data)->node)}, 1);
    return inos;
}

bool tm_vfs_look_may_wait(TmVfs *vfs)
{
    g_autoptr(GArray) mappable = tm_vfs_mappable(vfs);
    TM_LOCKED(vfs);
    return mappable->len > 0 || !(vfs->layout || vfs->model);
}

void tm_vfs_release_writers(TmVfs *vfs, bool all)
{
    TM_LOCKED(vfs);
    g_autoptr(GList) writing = g_list_copy(vfs->writing);
    for (const GList *handle = writing; handle; handle = handle->next) {
        /* A forced unmount also cuts off files that are open. */
        const TmHandle *each = handle->data;
        const TmBlob *blob = tm_node_content(each->node).blob;
        if (all || each->closed || !blob || blob->state >= TM_BLOB_WHOLE)
            release(vfs, handle->data);
    }
}
