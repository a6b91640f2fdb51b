#include "source/formats/pickled.h"

#include "format/torch/bytes.h"
#include "format/torch/walk.h"
#include "tensor/encodings/held.h"
#include "tensor/encodings/negated.h"
#include "tensor/encodings/strided.h"
#include "tensor/encodings/swapped.h"

#include "format/torch/parallel.h"
#include "tensor/encodings/tiled.h"
#include <inttypes.h>

#define MISFIT "its bytes do not fit its shape"

/* Ties and strides of 0 let the tensors be larger than their storages. */
enum { MAX_EXPANSION = 64, FREE_EXPANSION = 1 << 30, MAX_KEY = 256 };

typedef struct {
    TmStorages storages;
    TmListing *listing;
    GHashTable *contents; /* of what lies in the pickle, by their values */
    uint64_t bytes;
} Job;

static bool place_in_pickle(Job *job, const TmRebuilt *rebuilt, TmTensor *tensor, GError **why)
{
    const TmValue *content = rebuilt->storage.content;
    uint64_t size = 0;
    if (tm_value_is_far(content, &tensor->offset, &size)) {
        bool inside = job->storages.abridged && tensor->offset + size <= job->storages.bytes;
        tensor->offset += rebuilt->start;
        return (inside && size == rebuilt->storage.size) || tm_fail(why, EINVAL, MISFIT);
    }
    /* Many arrays may spell their bytes by one text. */
    const TmValue *text = tm_value_item(content->arguments, 0);
    gpointer key = (gpointer)(text ? text : content);
    if (!g_hash_table_contains(job->contents, key))
        g_hash_table_insert(job->contents, key, tm_value_bytes(content));
    GBytes *bytes = g_hash_table_lookup(job->contents, key);
    if (g_bytes_get_size(bytes) != rebuilt->storage.size)
        return tm_fail(why, EINVAL, MISFIT);
    g_autoptr(GBytes) values = g_bytes_new_from_bytes(bytes, rebuilt->start, rebuilt->end - rebuilt->start);
    /* Tensors with one offset pass for tied. */
    tensor->offset = job->bytes;
    tensor->encoding = tm_encoding_held(values);
    return true;
}

/* Replicas need not be read to be compared if they are the same view of storages with the same checksum. */
static uint64_t mark_of(TmStretch stretch, const TmRebuilt *rebuilt)
{
    uint64_t mark = tm_mix(tm_mix(tm_mix(stretch.crc, stretch.size), rebuilt->start),
                           rebuilt->negative + 2U * rebuilt->conjugate);
    for (uint32_t axis = 0; axis < rebuilt->rank; axis++)
        mark = tm_mix(mark, rebuilt->strides[axis]);
    return stretch.crc ? mark : 0;
}

static bool place_in_storage(const Job *job, const TmRebuilt *rebuilt, TmTensor *tensor, uint64_t *mark,
                             GError **why)
{
    const TmStorage *storage = &rebuilt->storage;
    g_autofree char *key = g_strndup(storage->key->bytes, MIN(storage->key->count, MAX_KEY));
    TmStretch stretch;
    if (!job->storages.find(key, &stretch, job->storages.data, why))
        return false;
    if (stretch.size != storage->size)
        return tm_fail(why, EINVAL, "its storage should have %" PRIu64 " bytes, but has %" PRIu64,
                       storage->size, stretch.size);
    tm_stretch_place(stretch, rebuilt->start, !rebuilt->contiguous, tensor);
    *mark = mark_of(stretch, rebuilt);
    return true;
}

static bool add_tensor(const char *name, const TmRebuilt *rebuilt, void *data, GError **error)
{
    Job *job = data;
    uint64_t shape[TM_TORCH_MAX_RANK] = {1};
    for (uint32_t axis = 0; axis < rebuilt->rank; axis++)
        shape[axis] = rebuilt->shape[axis];
    TmTensor tensor = {name, rebuilt->type, shape, .size = rebuilt->size, .rank = rebuilt->rank};
    if (job->bytes + rebuilt->size > FREE_EXPANSION &&
        (job->bytes + rebuilt->size - FREE_EXPANSION) / MAX_EXPANSION > job->storages.bytes)
        return tm_fail(error, EFBIG,
                       "tensor '%.200s': ties or strides of 0 expand the tensors past the limit of 64 times "
                       "their storages plus 1 GiB",
                       name);
    job->bytes += rebuilt->size;
    g_autoptr(GError) why = NULL;
    uint64_t mark = 0;
    if (!(rebuilt->storage.content ? place_in_pickle(job, rebuilt, &tensor, &why)
                                   : place_in_storage(job, rebuilt, &tensor, &mark, &why))) {
        tm_listing_refuse(job->listing, name, why->message);
        return why->code == EINVAL || tm_fail(error, why->code, "%s", why->message);
    }

    if (rebuilt->big_endian)
        tensor.encoding = tm_encoding_swapped(tensor.encoding);
    if (rebuilt->negative || rebuilt->conjugate)
        tensor.encoding = tm_encoding_negated(rebuilt->negative, rebuilt->conjugate, tensor.encoding);
    if (!rebuilt->contiguous)
        tensor.encoding = tm_encoding_strided(&tensor, rebuilt->strides, tensor.encoding);
    if (rebuilt->type->id == TM_F4) {
        tensor.rank = MAX(tensor.rank, 1);
        shape[tensor.rank - 1] *= 2;
    }
    if (rebuilt->boxed)
        tm_tile_place(&tensor, (TmPlace){rebuilt->box.whole, rebuilt->box.offsets, mark});
    else if (job->listing->ranked)
        tm_tile_place(&tensor, (TmPlace){shape, .mark = mark});
    return tm_listing_add(job->listing, tensor, error);
}

bool tm_pickled_list(TmValue *root, const char *path, TmStorages storages, TmListing *listing, GError **error)
{
    g_autoptr(GHashTable) contents = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_bytes_unref);
    if (!tm_torch_walk(root, path, listing, add_tensor, &(Job){storages, listing, contents, 0}, error))
        return false;
    if (!path)
        listing->partial = tm_parallel_by_content(root);
    listing->lightning |= tm_value_field(root, "pytorch-lightning_version") != NULL;
    /* Older loaders insist on it. */
    g_tree_replace(listing->metadata, g_strdup("format"), g_strdup("pt"));
    return true;
}
