#include "format/gguf/header.h"
#include "format/metadata.h"
#include "source/formats/format.h"
#include "tensor/encodings/blocks.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    TmListing *listing;
    uint64_t file_size;
    uint64_t end; /* of the tensors so far */
    const char *previous;
    guint intact;
    guint lacking;
    bool warned;
} Job;

static bool recognise(const char *head, uint64_t file_size)
{
    return file_size >= strlen(TM_GGUF_MAGIC) && memcmp(head, TM_GGUF_MAGIC, strlen(TM_GGUF_MAGIC)) == 0;
}

static bool parse(const char *text, size_t size, void *gguf, GError **error)
{
    return tm_gguf_parse(text, size, gguf, error);
}

/* Sets its type and size as they are stored. */
static bool describe(const TmGgufTensor *entry, TmTensor *tensor, GError **why)
{
    const TmGgufType *type = tm_gguf_type(entry->type);
    if (!type)
        return tm_fail(why, EINVAL, "it has the unknown GGUF type %" PRIu32, entry->type);
    tensor->dtype = type->plain ? type->plain : tm_dtype_resolve(type->name, why);
    if (!tensor->dtype ||
        !tm_shape_bytes(entry->shape, entry->rank, type->plain ? type->plain->bits : 32, &tensor->size, why))
        return false;
    if (type->plain)
        return true;
    tensor->size = tm_tensor_elements(tensor) / type->elements * type->bytes;
    return (entry->rank && entry->shape[entry->rank - 1] % type->elements == 0) ||
           tm_fail(why, EINVAL, "its rows are not whole blocks of %s", type->name);
}

static bool add_tensor(Job *job, const TmGgufTensor *entry, GError **error)
{
    TmTensor tensor = {entry->name, .shape = entry->shape, .offset = entry->offset, .rank = entry->rank};
    g_autoptr(GError) why = NULL;
    if (!describe(entry, &tensor, &why))
        return tm_listing_refuse(job->listing, entry->name, why->message, error);
    if (tensor.size && tensor.offset < job->end)
        return tm_fail(error, EINVAL, "tensors '%.200s' and '%.200s' overlap", job->previous, entry->name);
    if (tensor.size) {
        job->end = tensor.offset + tensor.size;
        job->previous = entry->name;
    }
    if (tensor.size && job->end > job->file_size) {
        job->lacking++;
        return true;
    }
    const TmGgufType *type = tm_gguf_type(entry->type);
    if (type->decode) {
        tensor.encoding = tm_encoding_blocks(type, tensor.dtype, tensor.size);
        tensor.dtype = TM_TYPE(F32);
        tensor.size = tm_tensor_elements(&tensor) * sizeof(float);
    } else if (!type->plain && !job->warned) {
        tm_listing_warn(job->listing,
                        "tensor '%.200s' has the type %s, which has no decoder here; it is shown and stored "
                        "as raw bytes, which no loader of SafeTensors takes",
                        entry->name, type->name);
        job->warned = true;
    }
    job->intact++;
    return tm_listing_add(job->listing, tensor, error);
}

static bool list(TmFile *file, G_GNUC_UNUSED const char *head, TmListing *listing, GError **error)
{
    g_auto(TmGguf) gguf = {0};
    g_autoptr(GBytes) text = tm_parse_head(file, parse, &gguf, error);
    if (!text)
        return false;
    g_clear_pointer(&text, g_bytes_unref);
    Job job = {listing, tm_file_size(file), .previous = ""};
    for (guint i = 0; i < gguf.tensors->len; i++)
        if (!add_tensor(&job, &g_array_index(gguf.tensors, TmGgufTensor, i), error))
            return false;
    if (job.lacking &&
        !tm_listing_truncated(listing, job.file_size, job.end, job.intact, gguf.tensors->len, error))
        return false;
    tm_metadata_merge(listing->metadata, gguf.metadata);
    listing->parts = gguf.parts;
    listing->caveat =
        "note: GGUF's names and row order are not Hugging Face's, so transformers will not load this";
    return true;
}

const TmSourceFormat tm_gguf_format = {.recognise = recognise, .list = list};
