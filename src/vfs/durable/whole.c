#include "vfs/durable/whole.h"

#include "stage/sync.h"
#include "vfs/content.h"

/* A scratch file up to this size is tried as metadata, since editors sync before they rename. */
enum { MAX_SCRATCH_JSON = 1 << 20 };

/* A mapping hands over whole pages, however little of them was set. If the zeros at the end of the
 * array counted, half of a small one or of its columns would pass for all. */
static size_t unset_end(TmBlob *blob, const char *data, size_t size)
{
    if (!tm_blob_is_complete(blob))
        return 0;
    size_t zeros = 0;
    while (zeros < size && data[size - 1 - zeros] == 0)
        zeros++;
    return zeros - zeros % tm_dtype_group_bytes(blob->npy.tensor.dtype);
}

void tm_whole_note_write(TmBlob *blob, const char *data, size_t size, uint64_t offset, bool paged)
{
    if (blob->twin && !tm_ranges_add(&blob->delta, offset, offset + size))
        tm_blob_drop_twin(blob);
    if (paged && blob->state < TM_BLOB_EDITING && offset + size == blob->size) {
        blob->zero_tail = unset_end(blob, data, size);
        size -= blob->zero_tail;
    }
    /* One that is dropped leaves a gap, which the user can accept. */
    (void)tm_ranges_add(&blob->written, offset, offset + size);
}

static bool is_covered(const TmBlob *blob)
{
    return blob->written.prefix >= blob->size;
}

void tm_whole_begin_change(TmBlob *blob, bool foreign, bool resizes)
{
    if (blob->state == TM_BLOB_WHOLE && foreign)
        tm_ranges_clear(&blob->written);
    if (blob->state == TM_BLOB_WHOLE)
        blob->state = is_covered(blob) ? TM_BLOB_FILLING : TM_BLOB_EDITING;
    if (blob->state == TM_BLOB_EDITING && resizes) {
        (void)tm_ranges_add(&blob->written, 0, blob->size);
        blob->state = TM_BLOB_FILLING;
    }
    if (resizes)
        blob->zero_tail = 0;
}

bool tm_whole_accept(TmVfs *vfs, TmBlob *blob, GError **error)
{
    if (blob->state == TM_BLOB_DAMAGED || blob->state >= TM_BLOB_WHOLE)
        return true;
    if (blob->state != TM_BLOB_EDITING)
        (void)tm_ranges_add(&blob->written, 0, blob->size);
    blob->zero_tail = 0;
    return tm_stage_declare(vfs->stage, blob, TM_BLOB_WHOLE, error);
}

/* If a record fails here, the next publish makes it, or a resume calls the file unfinished and keeps it. */
static void let_go(TmVfs *vfs, TmBlob *blob)
{
    if (blob->state != TM_BLOB_UNFINISHED && !tm_blob_has_gaps(blob))
        (void)tm_whole_accept(vfs, blob, NULL);
}

void tm_whole_review(TmVfs *vfs, TmNode *node)
{
    TmBlob *blob = node->detail->content.blob;
    if (!blob || !tm_node_linked(node))
        return;
    if (blob->state == TM_BLOB_UNFINISHED && blob->size > 0 && is_covered(blob))
        blob->state = TM_BLOB_FILLING;
    if (node->detail->writers == 0) {
        let_go(vfs, blob);
        tm_blob_drop_twin(blob);
    } else if (is_covered(blob) && blob->size > 0 &&
               (tm_role_of(vfs, node) == TM_ROLE_METADATA || tm_blob_is_complete(blob))) {
        let_go(vfs, blob);
    }
}

/* The holes of a sparse copy count as written. That is a change, as the file may become a tensor. */
static void count_holes(TmVfs *vfs, const TmHandle *handle)
{
    tm_await_turn(vfs, handle->node);
    TmBlob *blob = tm_node_content(handle->node).blob;
    if (!blob || handle->error || !tm_blob_has_gaps(blob) ||
        !tm_holes_are_meant(&handle->holes, blob->size) || tm_begin_change(vfs, handle->node) != 0 ||
        blob != tm_node_content(handle->node).blob)
        return;
    (void)tm_ranges_add(&blob->written, handle->holes.start, blob->size);
    tm_whole_review(vfs, handle->node);
}

/* A close proves nothing, as a shell closes copies of a descriptor that it goes on writing to. But the
 * release comes too late for a kill that follows, so the journal hears now of a file whose format shows where
 * it ends. */
void tm_whole_close(TmVfs *vfs, TmHandle *handle, pid_t caller)
{
    count_holes(vfs, handle);
    TmBlob *blob = handle->node->detail->content.blob;
    handle->closed = caller && caller == handle->opener;
    TmBlobState state = blob ? blob->state : TM_BLOB_WHOLE;
    TmRole role = tm_role_of(vfs, handle->node);
    bool ready =
        state == TM_BLOB_EDITING || (state == TM_BLOB_FILLING && role == TM_ROLE_CONFIG && is_covered(blob));
    if (handle->closed && ready && role != TM_ROLE_COMPANION &&
        tm_stage_declare(vfs->stage, blob, TM_BLOB_WHOLE, NULL))
        blob->state = state;
}

static bool sync_version(TmVfs *vfs, TmBlob *blob, GError **error)
{
    tm_blob_hold(blob)->pins++;
    bool ok = tm_blobs_secure(vfs->stage, &blob, 1, &vfs->lock, error);
    blob->pins--;
    tm_blob_let_go(blob);
    return ok;
}

bool tm_whole_secure(TmVfs *vfs, TmBlob *blob, GError **error)
{
    return tm_whole_accept(vfs, blob, error) && sync_version(vfs, blob, error);
}

/* Whether a whole blob could go into the output, where it is or after a rename. */
static bool is_value(const TmVfs *vfs, const TmNode *node, TmBlob *blob)
{
    TmRole role = tm_role_of(vfs, node);
    if (role == TM_ROLE_COMPANION || role == TM_ROLE_CONFIG)
        return tm_judge(tm_node_content(node), role, NULL) == TM_VERDICT_GOOD;
    bool json = role == TM_ROLE_METADATA || (role == TM_ROLE_SCRATCH && blob->size <= MAX_SCRATCH_JSON);
    return tm_blob_is_complete(blob) || (json && tm_blob_parse_metadata(blob, NULL) && blob->metadata);
}

static bool sync_blob(TmVfs *vfs, const TmNode *node, TmBlob *blob, GError **error)
{
    bool ready = blob->state == TM_BLOB_EDITING || (blob->state == TM_BLOB_FILLING && is_covered(blob));
    if (ready && !tm_whole_accept(vfs, blob, error))
        return false;
    if (blob->state >= TM_BLOB_WHOLE && is_value(vfs, node, blob))
        return sync_version(vfs, blob, error);
    tm_blob_ref(blob);
    bool ok = tm_blobs_sync(vfs->stage, &blob, 1, &vfs->lock, error);
    tm_blob_unref(blob);
    return ok;
}

bool tm_whole_sync(TmVfs *vfs, const TmHandle *handle, GError **error)
{
    count_holes(vfs, handle);
    TmBlob *blob = tm_node_content(handle->node).blob;
    if ((blob && !sync_blob(vfs, handle->node, blob, error)) || !tm_stage_sync(vfs->stage, &vfs->lock, error))
        return false;
    tm_content_drop_spares(vfs, handle->node);
    return true;
}
