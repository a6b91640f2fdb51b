/* One change at a time holds a file, and moves its bytes unlocked. */
#include "vfs/write.h"

#include "stage/bytes.h"
#include "vfs/content.h"
#include "vfs/durable/whole.h"
#include "vfs/place.h"
#include "vfs/restage.h"

#include <string.h>

/* An unsynced file up to this size is edited on a copy, so that it stays if the edit is unfinished. */
enum { MAX_CHEAP_COPY = 8 << 20 };

typedef struct {
    const char *data;
    size_t size;
    uint64_t offset;
    bool paged;
} Write;

static int claim(TmVfs *vfs, TmNode *node)
{
    int failure = tm_begin_change(vfs, node);
    if (!failure) {
        node->detail->busy = true;
        vfs->moving++;
    }
    return failure;
}

/* Ends the change. A failure is remembered, so that the next publish names the file. The writer of a mapping
 * never hears that its bytes were lost, so only a fresh start makes that good. */
static int conclude(TmVfs *vfs, TmNode *node, bool paged, const GError *error)
{
    TmDetail *detail = node->detail;
    detail->busy = false;
    vfs->moving--;
    pthread_cond_broadcast(&vfs->freed);
    detail->written = true;
    tm_whole_review(vfs, node);
    const TmBlob *blob = detail->content.blob;
    detail->lost = (error && paged) || (detail->lost && (!blob || blob->size > 0));
    if (error || !(detail->lost || (blob && blob->state == TM_BLOB_DAMAGED))) {
        g_free(detail->refusal);
        detail->refusal = error ? g_strdup(error->message) : NULL;
    }
    if (error)
        return tm_node_failure(vfs, node, error);
    detail->attrs.mtime = detail->attrs.ctime = tm_now();
    return 0;
}

/* Whether the blob is a finished file of someone else's, and not this handle's own work. */
static bool is_foreign(const TmBlob *blob, const TmHandle *handle)
{
    return !blob || tm_blob_is_version(blob) || !handle || handle->found == blob->number;
}

/* The first `size` bytes of the file as they are now, then zeros. */
static bool read_head(const TmVfs *vfs, const TmNode *node, char *head, size_t size, GError **error)
{
    TmContent content = tm_node_content(node);
    if (content.blob)
        return tm_file_read(content.blob->file, head, MIN(size, content.blob->size), 0, error);
    return tm_view_read(tm_origin_tensor(vfs->origins, content.origin), &vfs->config.style, head, size, 0,
                        error) >= 0;
}

/* The size of the file's header if it has a good one, or else 0. */
static bool good_header_size(const TmVfs *vfs, const TmNode *node, uint64_t *size, GError **error)
{
    TmBlob *blob = node->detail->content.blob;
    if (!blob) {
        *size = tm_view_header_size(tm_origin_tensor(vfs->origins, node->detail->content.origin),
                                    &vfs->config.style);
        return true;
    }
    if (!tm_blob_parse(blob, error))
        return false;
    *size = blob->header == TM_NPY_OK ? blob->npy.tensor.offset : 0;
    return true;
}

/* Refuses a write after which the header could never be stored. Only bytes that are known to be
 * meant are judged: those written in order from the start, or a patch to a good header. */
static bool vet_header(TmVfs *vfs, const TmHandle *handle, const Write *write, uint64_t header_size,
                       GError **error)
{
    const TmNode *node = handle->node;
    bool in_order = write->offset <= handle->run;
    if (write->paged || write->offset >= (header_size ? header_size : TM_NPY_MAX_HEADER) ||
        (!in_order && !header_size))
        return true;
    size_t end = MIN(write->offset + write->size, TM_NPY_MAX_HEADER);
    size_t length = in_order ? end : MAX(end, header_size);
    g_autofree char *head = g_malloc0(length);
    if (write->offset > 0 && !read_head(vfs, node, head, length, error))
        return false;
    memcpy(head + write->offset, write->data, end - write->offset);

    g_auto(TmNpy) npy = {0};
    TmNpyResult result = tm_npy_parse(head, length, &npy, error);
    if (result != TM_NPY_OK)
        return result == TM_NPY_SHORT;
    TmContent fallback = tm_node_content(node);
    if (is_foreign(fallback.blob, handle) &&
        !tm_content_fallback(vfs, fallback, TM_ROLE_TENSOR, &fallback, error))
        return false;
    g_autofree char *name = tm_node_tensor_name(vfs->tree, node, error);
    return name && tm_npy_check_type(&npy, fallback.replaces, error);
}

/* An edit inside the payload of a large finished blob happens in place. Anything that could leave it
 * unfinished works on a copy, so that the archive can still have the old one. */
static bool needs_copy(const TmHandle *handle, const Write *write, uint64_t header_size)
{
    const TmBlob *blob = handle->node->detail->content.blob;
    if (!blob || tm_blob_is_version(blob) ||
        (blob->stub && !tm_stub_takes(blob->stub, write->data, write->size, write->offset)))
        return true;
    return is_foreign(blob, handle) &&
           ((blob->size <= MAX_CHEAP_COPY && blob->state == TM_BLOB_WHOLE) || !header_size ||
            write->offset + write->size > blob->size || (write->offset < header_size && !write->paged));
}

static bool move_bytes(TmVfs *vfs, const TmNode *node, const Write *write, GError **error)
{
    TmBlob *blob = node->detail->content.blob;
    uint64_t length = 0;
    g_autoptr(GBytes) header = tm_place_header(vfs, node, write->data, write->size, write->offset, &length);
    if (header)
        tm_free_places(vfs);
    size_t first = header ? g_bytes_get_size(header) - write->offset : write->size;
    return tm_blob_write(blob, write->data, first, write->offset, &vfs->lock, error) &&
           (!header || tm_blob_pile(blob, header, length, &vfs->lock, error)) &&
           (first == write->size || tm_blob_write(blob, write->data + first, write->size - first,
                                                  write->offset + first, &vfs->lock, error));
}

/* Ends the use of the blob. */
static bool store(TmVfs *vfs, TmHandle *handle, const Write *write, GError **error)
{
    TmBlob *blob = handle->node->detail->content.blob;
    bool ok = move_bytes(vfs, handle->node, write, error);
    if (ok)
        tm_whole_note_write(blob, write->data, write->size, write->offset, write->paged);
    else
        (void)tm_stage_declare(vfs->stage, blob, TM_BLOB_DAMAGED, NULL);
    tm_blob_done(blob);
    return ok;
}

static bool perform(TmVfs *vfs, TmHandle *handle, const Write *write, GError **error)
{
    TmNode *node = handle->node;
    handle->closed = false;
    uint64_t header_size = 0;
    if (tm_role_of(vfs, node) == TM_ROLE_TENSOR && !(good_header_size(vfs, node, &header_size, error) &&
                                                     vet_header(vfs, handle, write, header_size, error)))
        return false;
    if (needs_copy(handle, write, header_size) &&
        !tm_restage(vfs, node, tm_node_size(vfs->tree, node), error))
        return false;
    TmBlob *blob = node->detail->content.blob;
    if (!tm_handle_use(handle, blob, error))
        return false;
    uint64_t before = blob->size;
    tm_whole_begin_change(blob, is_foreign(blob, handle), write->offset > before);
    if (!store(vfs, handle, write, error))
        return false;
    tm_holes_note_write(&handle->holes, before, write->offset, write->size);
    if (write->offset <= handle->run)
        handle->run = write->offset + write->size;
    return true;
}

int tm_vfs_write(TmVfs *vfs, TmHandle *handle, const void *data, size_t size, uint64_t offset, bool paged)
{
    TM_LOCKED(vfs);
    if (!handle->writing || handle->error || size == 0)
        return handle->writing ? handle->error : EBADF;
    int failure = offset >= TM_MAX_BYTES ? EFBIG : claim(vfs, handle->node);
    if (!failure) {
        g_autoptr(GError) error = NULL;
        perform(vfs, handle, &(Write){data, size, offset, paged}, &error);
        failure = conclude(vfs, handle->node, paged, error);
    }
    if (failure)
        handle->error = failure;
    return failure;
}

static bool resize(TmVfs *vfs, TmNode *node, TmHandle *handle, uint64_t size, GError **error)
{
    TmBlob *blob = node->detail->content.blob;
    uint64_t old_size = tm_node_size(vfs->tree, node);
    if (size == old_size && !(size == 0 && blob && blob->state < TM_BLOB_FILLING))
        return true;
    TmVerdict verdict = is_foreign(blob, handle)
                            ? tm_judge(tm_node_content(node), tm_role_of(vfs, node), NULL)
                            : TM_VERDICT_WANTING;
    if ((size == 0 || !blob || tm_blob_is_version(blob) || verdict == TM_VERDICT_GOOD ||
         verdict == TM_VERDICT_UNKNOWN ||
         (blob->stub && (size < old_size || !tm_stub_takes(blob->stub, "", 0, size)))) &&
        !tm_restage(vfs, node, MIN(size, old_size), error))
        return false;

    blob = node->detail->content.blob;
    tm_whole_begin_change(blob, false, true);
    if (size == blob->size)
        return true;
    if (!tm_handle_use(handle, blob, error))
        return false;
    bool ok = tm_blob_resize(blob, size, &vfs->lock, error);
    tm_blob_done(blob);
    return ok;
}

static int change_size(TmVfs *vfs, TmNode *node, TmHandle *handle, uint64_t size, bool only_grow)
{
    if (node->folder || size >= TM_MAX_BYTES)
        return node->folder ? EISDIR : EFBIG;
    /* rsync sets the size even after a failed write, which would make the rest look like zeros. */
    int failure = handle && handle->error ? handle->error : claim(vfs, node);
    if (failure)
        return failure;
    g_autoptr(GError) error = NULL;
    uint64_t before = tm_node_size(vfs->tree, node);
    if (resize(vfs, node, handle, only_grow ? MAX(size, before) : size, &error) && handle && !only_grow)
        tm_holes_note_resize(&handle->holes, before, size);
    return conclude(vfs, node, false, error);
}

int tm_truncate(TmVfs *vfs, TmNode *node, TmHandle *handle, uint64_t size)
{
    return change_size(vfs, node, handle, size, false);
}

int tm_stage_file(TmVfs *vfs, TmNode *node)
{
    int failure = claim(vfs, node);
    g_autoptr(GError) error = NULL;
    if (!failure && !node->detail->content.blob)
        tm_restage(vfs, node, tm_node_size(vfs->tree, node), &error);
    return failure ? failure : conclude(vfs, node, false, error);
}

int tm_vfs_allocate(TmVfs *vfs, TmHandle *handle, uint64_t offset, uint64_t size, bool keep_size)
{
    TM_LOCKED(vfs);
    if (!handle->writing || handle->error)
        return handle->writing ? handle->error : EBADF;
    if (offset >= TM_MAX_BYTES || size >= TM_MAX_BYTES)
        return EFBIG;
    g_autoptr(GError) error = NULL;
    TmBlob *blob = handle->node->detail->content.blob;
    if (blob && tm_handle_use(handle, blob, &error)) {
        tm_blob_reserve(blob, offset, size, &vfs->lock, &error);
        tm_blob_done(blob);
    }
    if (error)
        return tm_node_failure(vfs, handle->node, error);
    return keep_size ? 0 : change_size(vfs, handle->node, handle, offset + size, true);
}

int tm_vfs_flush(TmVfs *vfs, TmHandle *handle, pid_t caller)
{
    TM_LOCKED(vfs);
    TmBlob *blob = handle->held;
    if (!handle->writing || handle->error || !blob || !tm_blob_use(blob, NULL))
        return handle->error;
    g_autoptr(GError) error = NULL;
    tm_blob_flush(blob, &vfs->lock, &error);
    if (error && blob->state != TM_BLOB_DURABLE)
        (void)tm_stage_declare(vfs->stage, blob, TM_BLOB_DAMAGED, NULL);
    if (error)
        handle->error = tm_node_failure(vfs, handle->node, error);
    else
        tm_whole_close(vfs, handle, caller);
    tm_blob_done(blob);
    return handle->error;
}
