#include "vfs/restage.h"

#include "vfs/content.h"
#include "vfs/recorder.h"

static bool copy_content(const TmVfs *vfs, TmContent from, uint64_t size, int fd, GError **error)
{
    if (from.blob)
        return tm_file_copy(from.blob->file, 0, size, fd, 0, error);
    return tm_origin_copy(vfs->origins, from.origin, size, fd, error);
}

static bool fill_blob(TmVfs *vfs, TmContent from, TmBlob *blob, uint64_t size, GError **error)
{
    if (!tm_blob_use(blob, error))
        return false;
    int fd = blob->fd;
    tm_blob_ref(from.blob);
    tm_unlock(vfs);
    bool ok = copy_content(vfs, from, size, fd, error);
    tm_lock(vfs);
    blob->size = size;
    blob->damaged = from.blob && from.blob->damaged;
    tm_blob_unref(from.blob);
    tm_blob_done(blob);
    return ok;
}

bool tm_restage(TmVfs *vfs, TmNode *node, uint64_t keep, bool trust, GError **error)
{
    TmBlob *blob = tm_blob_create(tm_stage_blobs(vfs->stage), node->name, error);
    if (!blob)
        return false;
    TmContent content = {0};
    bool ok = (keep == 0 || fill_blob(vfs, tm_node_content(node), blob, keep, error)) &&
              tm_content_fallback(vfs, tm_node_content(node), tm_role_of(node), trust, &content, error);
    content.blob = blob;
    ok = ok && tm_recorder_node(vfs, node, tm_node_attrs(vfs->tree, node), content, error);
    if (ok)
        tm_node_set_content(vfs->tree, node, content);
    tm_blob_unref(blob);
    return ok;
}
