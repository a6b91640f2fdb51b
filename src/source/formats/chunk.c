#include "source/formats/chunk.h"

#include "format/metadata.h"
#include "source/formats/torch.h"

#include <stdatomic.h>

typedef struct {
    TmEncoding base;
    uint64_t length;
    _Atomic(TmTensor *) inside; /* its shape follows it in one allocation */
} Chunk;

bool tm_chunk_list(TmRange bytes, const char *path, TmListing *listing, GError **error)
{
    guint first = listing->tensors->len;
    g_autoptr(TmMembers) members = tm_members_open(bytes, error);
    bool ok =
        members && (tm_torch_find(members) ? tm_torch_list(members, path, listing, error)
                                           : tm_fail(error, EINVAL, "it is not what torch.save writes"));
    for (guint i = first; i < listing->tensors->len; i++)
        g_array_index(listing->tensors, TmTensor, i).file = bytes.file;
    return ok;
}

/* Megatron gives a chunk further axes of length 1 in the index. */
static bool is_alike(const TmTensor *a, const TmTensor *b)
{
    for (uint32_t i = 0, j = 0;; i++, j++) {
        while (i < a->rank && a->shape[i] == 1)
            i++;
        while (j < b->rank && b->shape[j] == 1)
            j++;
        if (i == a->rank || j == b->rank || a->shape[i] != b->shape[j])
            return i == a->rank && j == b->rank && a->dtype == b->dtype && a->size == b->size;
    }
}

static void tensor_clear(gpointer tensor)
{
    tm_encoding_free(((TmTensor *)tensor)->encoding);
}

static TmTensor *take(TmTensor *found, const char *name)
{
    TmTensor *inside = g_malloc(sizeof *inside + found->rank * sizeof(uint64_t));
    uint64_t *shape = (uint64_t *)(inside + 1);
    for (uint32_t axis = 0; axis < found->rank; axis++)
        shape[axis] = found->shape[axis];
    *inside = *found;
    inside->name = name;
    inside->shape = shape;
    found->encoding = NULL;
    return inside;
}

static TmTensor *look_inside(const TmTensor *tensor, uint64_t length, GError **error)
{
    g_autoptr(GArray) tensors = g_array_new(FALSE, FALSE, sizeof(TmTensor));
    g_array_set_clear_func(tensors, tensor_clear);
    g_autoptr(GArray) refusals = g_array_new(FALSE, FALSE, sizeof(TmRefusal));
    g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GTree) metadata = tm_metadata_new();
    g_auto(TmArena) arena = {0};
    TmListing listing = {tensors, &arena, metadata, warnings, .refusals = refusals};
    if (!tm_chunk_list((TmRange){tensor->file, tensor->offset, length}, tensor->name, &listing, error))
        return NULL;
    if (tensors->len == 1 && is_alike(&g_array_index(tensors, TmTensor, 0), tensor))
        return take(&g_array_index(tensors, TmTensor, 0), tensor->name);
    tm_set_error(error, EINVAL, "%s",
                 refusals->len ? g_array_index(refusals, TmRefusal, 0).why : "it is not what the index says");
    return NULL;
}

static void inside_free(TmTensor *inside)
{
    if (inside)
        tensor_clear(inside);
    g_free(inside);
}

static bool read_chunk(const TmEncoding *self, const TmReading *reading, void *out, size_t size,
                       uint64_t offset, GError **error)
{
    Chunk *chunk = (Chunk *)self;
    const TmTensor *tensor = reading->tensor;
    if (!chunk->inside) {
        TmTensor *inside = look_inside(tensor, chunk->length, error);
        if (!inside) {
            if (error && (*error)->code == EINVAL)
                (*error)->code = EIO;
            return tm_fail_prefix(error, "%s: a chunk of '%.200s': ", tm_file_path(tensor->file),
                                  tensor->name);
        }
        if (!atomic_compare_exchange_strong(&chunk->inside, &(TmTensor *){NULL}, inside))
            inside_free(inside);
    }
    const TmTensor *inside = chunk->inside;
    return tm_encoding_read(inside->encoding, &(TmReading){inside, reading->loan}, out, size, offset, error);
}

static void clear_chunk(TmEncoding *self)
{
    inside_free(((Chunk *)self)->inside);
}

TmEncoding *tm_encoding_chunk(uint64_t length)
{
    return g_memdup2(&(Chunk){{.read = read_chunk, .clear = clear_chunk}, .length = length}, sizeof(Chunk));
}
