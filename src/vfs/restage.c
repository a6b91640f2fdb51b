#include "vfs/restage.h"

#include "output/copy.h"
#include "stage/sync.h"
#include "vfs/content.h"
#include "vfs/durable/recorder.h"

#include <unistd.h>

/* A program that edits a tensor and syncs it again and again would copy all of it each time, since a
 * synced blob never changes. So the blob before that, which nothing needs any more, becomes the next. */
static bool has_free_twin(const TmBlob *from, uint64_t size)
{
    const TmBlob *twin = from ? from->twin : NULL;
    return twin && tm_blob_is_promised(from) && twin->refs == 1 && twin->size == size && from->size == size;
}

static bool copy_delta(const TmBlob *from, const TmRanges *delta, int fd, GError **error)
{
    for (uint64_t start = 0, end = 0; tm_ranges_next(delta, &start, &end);)
        if (!tm_file_copy(from->file, start, end - start, fd, start, error))
            return false;
    return true;
}

/* Takes over the twin's file, once no record on the disk needs that. Gives where it differs. */
static bool take_twin(TmVfs *vfs, TmBlob *from, const TmBlob *blob, TmRanges *delta, GError **error)
{
    TmBlob *twin = g_steal_pointer(&from->twin);
    *delta = from->delta;
    from->delta = (TmRanges){0};
    bool ok = tm_stage_sync(vfs->stage, &vfs->lock, error) &&
              tm_rename(tm_file_path(twin->file), tm_file_path(blob->file), error);
    /* It has no file any more, so nothing of it has to wait for a sync of the journal. */
    if (ok)
        twin->state = TM_BLOB_DAMAGED;
    tm_blob_unref(twin);
    return ok;
}

/* `delta` is NULL unless the file already holds all but that. */
static bool copy_content(const TmVfs *vfs, TmContent from, const TmImage *shown, const TmRanges *delta,
                         TmBlob *blob, GError **error)
{
    const TmBlob *old = from.blob;
    bool ok = false;
    if (old && old->stub)
        tm_pile_suspect(old->stub->slot->pile);
    if (shown)
        ok = tm_image_write(shown, blob->fd, NULL, &(TmProgress){0}, error) &&
             (ftruncate(blob->fd, (off_t)blob->size) == 0 || tm_fail_errno(error, "a truncate failed"));
    else if (!old)
        ok = tm_origin_copy(vfs->origins, from.origin, blob->size, blob->fd, error);
    else
        ok = delta ? copy_delta(old, delta, blob->fd, error)
                   : tm_file_copy(old->file, 0, blob->size, blob->fd, 0, error);
    if (!ok || (old && old->size == blob->size))
        return ok;
    return tm_sum_range(blob->fd, 0, blob->size, &blob->sum) ||
           tm_fail_errno(error, "cannot read the staged file");
}

/* A copy is as far written as the original. Of a whole file it is an edit, which starts from nothing. */
static void inherit(TmBlob *blob, TmBlob *from)
{
    blob->state = from ? MIN(from->state, TM_BLOB_EDITING) : TM_BLOB_EDITING;
    if (!from)
        return;
    blob->zero_tail = from->size == blob->size ? from->zero_tail : 0;
    for (uint64_t start = 0, end = 0;
         from->state < TM_BLOB_WHOLE && tm_ranges_next(&from->written, &start, &end);)
        (void)tm_ranges_add(&blob->written, start, MIN(end, blob->size));
    if (tm_blob_is_promised(from) && !from->stub && from->size == blob->size)
        blob->twin = tm_blob_ref(from);
    tm_blob_drop_twin(from);
}

static bool fill_blob(TmVfs *vfs, const TmNode *node, TmBlob *blob, uint64_t size, GError **error)
{
    TmContent from = tm_node_content(node);
    const TmImage *shown = tm_node_shown(node) ? tm_node_shown(node)->file->image : NULL;
    TmRanges delta = {0};
    bool twin = has_free_twin(from.blob, size);
    bool ok = (!twin || take_twin(vfs, from.blob, blob, &delta, error)) && tm_blob_use(blob, error);
    if (ok) {
        blob->size = size;
        blob->sum = from.blob ? from.blob->sum : 0;
        tm_unlock(vfs);
        ok = copy_content(vfs, from, shown, twin ? &delta : NULL, blob, error);
        tm_lock(vfs);
        tm_blob_done(blob);
    }
    tm_ranges_clear(&delta);
    /* If the disk has lost a part of the original, the copy is damaged like it. */
    if (from.blob && from.blob->state != TM_BLOB_DAMAGED)
        ok &= tm_blobs_check(vfs->stage, &from.blob, 1, &vfs->lock, ok ? error : NULL);
    if (ok)
        inherit(blob, from.blob);
    return ok;
}

bool tm_restage(TmVfs *vfs, TmNode *node, uint64_t keep, GError **error)
{
    TmBlob *blob = tm_blob_create(&vfs->stage->blobs, node->name, error);
    if (!blob)
        return false;
    TmContent content = {0};
    bool ok = (keep == 0 || fill_blob(vfs, node, blob, keep, error)) &&
              tm_content_fallback(vfs, tm_node_content(node), tm_role_of(vfs, node), &content, error);
    content.blob = blob;
    /* With nobody about to edit it, a copy is whole, and a crash must not call it unfinished. */
    if (ok && blob->state == TM_BLOB_EDITING && !(node->detail && node->detail->writers) &&
        keep == tm_node_size(vfs->tree, node))
        ok = tm_stage_declare(vfs->stage, blob, TM_BLOB_WHOLE, error);
    ok = ok && tm_recorder_node(vfs, node, tm_node_attrs(vfs->tree, node), content, error);
    if (ok)
        tm_node_set_content(vfs->tree, node, content);
    tm_blob_unref(blob);
    return ok;
}
