#include "vfs/place.h"

#include "format/sum.h"
#include "vfs/content.h"

#include <string.h>

/* rsync writes a tensor under a scratch name. */
static bool may_be_tensor(const TmVfs *vfs, const TmNode *node)
{
    TmRole role = tm_role_of(vfs, node);
    return (role == TM_ROLE_TENSOR || role == TM_ROLE_SCRATCH) && !tm_node_is_live(node);
}

GBytes *tm_place_header(const TmVfs *vfs, const TmNode *node, const char *data, size_t size, uint64_t offset,
                        uint64_t *length)
{
    const TmBlob *blob = tm_node_content(node).blob;
    char head[TM_MAX_STUB_HEADER];
    if (!vfs->stage->blobs.piles.limit || blob->stub || blob->state != TM_BLOB_FILLING ||
        offset != blob->written.prefix || blob->written.rest || offset >= sizeof head ||
        !may_be_tensor(vfs, node))
        return NULL;
    /* By its sum, it holds nothing beyond what was written in order. */
    if ((offset > 0 && !tm_file_read(blob->file, head, offset, 0, NULL)) ||
        blob->sum != tm_sum(head, offset, 0))
        return NULL;
    size_t known = MIN(sizeof head, offset + size);
    memcpy(head + offset, data, known - offset);
    g_auto(TmNpy) npy = {0};
    if (tm_npy_parse(head, known, &npy, NULL) != TM_NPY_OK || npy.big_endian || npy.fortran ||
        npy.tensor.offset <= offset || MAX(blob->size, offset + size) - npy.tensor.offset > npy.tensor.size)
        return NULL;
    *length = npy.tensor.size;
    return g_bytes_new(head, npy.tensor.offset);
}
