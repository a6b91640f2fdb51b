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
    if (paged && !blob->editing && offset + size == blob->size) {
        blob->zero_tail = unset_end(blob, data, size);
        size -= blob->zero_tail;
    }
    /* One that is dropped leaves a gap, which the user can accept. */
    (void)tm_ranges_add(&blob->written, offset, offset + size);
}

void tm_whole_begin_edit(TmBlob *blob)
{
    if (blob->open_ended || blob->written.prefix < blob->size)
        return;
    tm_ranges_clear(&blob->written);
    blob->editing = true;
}

void tm_whole_end_edit(TmBlob *blob)
{
    if (blob->editing)
        (void)tm_ranges_add(&blob->written, 0, blob->size);
    blob->editing = false;
    blob->zero_tail = 0;
}

bool tm_whole_accept(TmVfs *vfs, TmBlob *blob, GError **error)
{
    tm_whole_end_edit(blob);
    (void)tm_ranges_add(&blob->written, 0, blob->size);
    blob->open_ended = blob->unfinished = false;
    return blob->vouched || tm_stage_vouch(vfs->stage, blob, error);
}

void tm_whole_review(TmVfs *vfs, TmNode *node)
{
    TmBlob *blob = node->detail->content.blob;
    if (!blob || !tm_node_linked(node))
        return;
    if (node->detail->writers == 0) {
        (void)tm_ranges_add(&blob->written, blob->size - blob->zero_tail, blob->size);
        blob->zero_tail = 0;
    }
    bool covered = blob->written.prefix >= blob->size;
    if (covered)
        blob->open_ended = blob->editing = blob->unfinished = false;
    /* If the record fails, a resume calls the file unfinished and keeps it. */
    if (node->detail->writers == 0) {
        if (!tm_blob_needs_accepting(blob))
            (void)tm_whole_accept(vfs, blob, NULL);
        tm_blob_drop_twin(blob);
    } else if (covered && blob->size > 0 &&
               (tm_role_of(vfs, node) == TM_ROLE_METADATA || tm_blob_is_complete(blob))) {
        (void)tm_whole_accept(vfs, blob, NULL);
    }
}

void tm_whole_count_holes(TmVfs *vfs, const TmHandle *handle)
{
    TmBlob *blob = tm_node_content(handle->node).blob;
    /* It is a change, as the file may become a tensor. If that fails, it stays unfinished. */
    if (!blob || handle->error || !tm_blob_has_gaps(blob) ||
        !tm_holes_are_meant(&handle->holes, blob->size) || tm_begin_change(vfs, handle->node) != 0)
        return;
    (void)tm_ranges_add(&blob->written, handle->holes.start, blob->size);
    tm_whole_review(vfs, handle->node);
}

static bool is_value(const TmVfs *vfs, const TmNode *node, TmBlob *blob)
{
    if (blob->damaged || blob->unfinished || (blob->open_ended && !blob->editing))
        return false;
    TmRole role = tm_role_of(vfs, node);
    if (role == TM_ROLE_COMPANION || role == TM_ROLE_CONFIG)
        return tm_judge(tm_node_content(node), role, NULL) == TM_VERDICT_GOOD;
    bool json = role == TM_ROLE_METADATA || (role == TM_ROLE_SCRATCH && blob->size <= MAX_SCRATCH_JSON);
    return tm_blob_is_complete(blob) || (json && tm_blob_parse_metadata(blob, NULL) && blob->metadata);
}

static bool sync_blob(TmVfs *vfs, const TmNode *node, TmBlob *blob, GError **error)
{
    bool value = is_value(vfs, node, blob);
    if ((value || !(blob->open_ended || blob->unfinished)) && !tm_whole_accept(vfs, blob, error))
        return false;
    blob->sealed |= value;
    tm_blob_ref(blob)->pins += value;
    bool ok = tm_blobs_sync(vfs->stage, &blob, 1, &vfs->lock, error);
    if (ok && value)
        tm_blobs_promise(vfs->stage, &blob, 1);
    blob->pins -= value;
    tm_blob_unref(blob);
    return ok;
}

bool tm_whole_sync(TmVfs *vfs, TmNode *node, GError **error)
{
    TmBlob *blob = tm_node_content(node).blob;
    if ((blob && !sync_blob(vfs, node, blob, error)) || !tm_stage_sync(vfs->stage, &vfs->lock, error))
        return false;
    tm_content_drop_spares(vfs, node);
    return true;
}
