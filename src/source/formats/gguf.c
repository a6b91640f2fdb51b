#include "format/gguf/header.h"
#include "format/json.h"
#include "format/metadata.h"
#include "source/formats/format.h"
#include "tensor/encodings/blocks.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_RANK = 64 };

typedef struct {
    TmListing *listing;
    GTree *metadata;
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

/* Of a type that is newer than we are, or retired, we know only that it ends before the next tensor. */
static bool describe_unknown(const TmGgufTensor *entry, uint64_t next, TmTensor *tensor, GError **why)
{
    g_autofree char *name = g_strdup_printf("GGUF_%" PRIu32, entry->type);
    if (!(tensor->dtype = tm_dtype_resolve(name, why)) ||
        !tm_shape_bytes(entry->shape, entry->rank, 32, &tensor->size, why))
        return false;
    tensor->size = tensor->size ? MAX(next, entry->offset + 1) - entry->offset : 0;
    return true;
}

/* Sets its type and size as they are stored. */
static bool describe(const TmGgufTensor *entry, uint64_t next, TmTensor *tensor, GError **why)
{
    const TmGgufType *type = tm_gguf_type(entry->type);
    if (!type)
        return describe_unknown(entry, next, tensor, why);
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

/* ComfyUI-GGUF reshapes a tensor until its rows are whole blocks, and notes the true shape. */
static bool restore_shape(const Job *job, TmTensor *tensor, GArray *shape, GError **why)
{
    g_autofree char *key = g_strconcat("comfy.gguf.orig_shape.", tensor->name, NULL);
    const char *text = g_tree_lookup(job->metadata, key);
    if (!text)
        return true;
    TmJson json = tm_json_begin(text, strlen(text));
    tm_json_open(&json, '[');
    for (uint64_t length = 0;
         shape->len <= MAX_RANK && tm_json_element(&json) && tm_json_uint(&json, &length);)
        g_array_append_val(shape, length);
    uint64_t elements = 0;
    if (shape->len > MAX_RANK || !tm_json_finish(&json, NULL) ||
        !tm_shape_bytes((const void *)shape->data, shape->len, 8, &elements, NULL) ||
        elements != tm_tensor_elements(tensor))
        return tm_fail(why, EINVAL, "its comfy.gguf.orig_shape, %.100s, does not fit it", text);
    tensor->shape = (const void *)shape->data;
    tensor->rank = shape->len;
    return true;
}

static bool add_tensor(Job *job, const TmGgufTensor *entry, uint64_t next, GError **error)
{
    TmTensor tensor = {entry->name, .shape = entry->shape, .offset = entry->offset, .rank = entry->rank};
    g_autoptr(GArray) shape = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_autoptr(GError) why = NULL;
    if (!describe(entry, next, &tensor, &why) || !restore_shape(job, &tensor, shape, &why)) {
        tm_listing_refuse(job->listing, entry->name, why->message);
        return true;
    }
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
    if (type && type->decode) {
        tensor.encoding = tm_encoding_blocks(type, tensor.dtype, tensor.size);
        tensor.dtype = TM_TYPE(F32);
        tensor.size = tm_tensor_elements(&tensor) * sizeof(float);
    } else if (!(type && type->plain) && !job->warned) {
        tm_listing_warn(job->listing,
                        "tensor '%.200s' has the type %s, which has no decoder here; it is shown and stored "
                        "as raw bytes, which no loader of SafeTensors takes",
                        entry->name, tensor.dtype->name);
        job->warned = true;
    }
    job->intact++;
    return tm_listing_add(job->listing, tensor, error);
}

static bool list(TmRange bytes, G_GNUC_UNUSED const char *head, TmListing *listing, GError **error)
{
    TmFile *file = bytes.file;
    g_auto(TmGguf) gguf = {0};
    g_autoptr(GBytes) text = tm_parse_head(bytes, parse, &gguf, error);
    if (!text)
        return false;
    g_clear_pointer(&text, g_bytes_unref);
    Job job = {listing, gguf.metadata, tm_file_size(file), .previous = ""};
    for (guint i = 0, next = 0; i < gguf.tensors->len; i++) {
        const TmGgufTensor *all = (const void *)gguf.tensors->data;
        while (next < gguf.tensors->len && all[next].offset <= all[i].offset)
            next++;
        if (!add_tensor(&job, &all[i], next < gguf.tensors->len ? all[next].offset : job.file_size, error))
            return false;
    }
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
