/* A distributed checkpoint of torch's: an index, and files beside it with a chunk after another. */
#include "format/torch/dcp.h"

#include "source/formats/chunk.h"
#include "source/formats/format.h"
#include "tensor/encodings/tiled.h"

enum { MAX_FILES = 100000 };

typedef struct {
    TmFile *file; /* NULL if it is missing */
    uint64_t claimed;
} Part;

typedef struct {
    TmListing *listing;
    GHashTable *parts;   /* by name */
    const char *refused; /* the name that last was */
} Job;

static bool refuse(Job *job, const TmChunk *chunk, const char *why)
{
    GArray *refusals = job->listing->refusals;
    if (g_strcmp0(job->refused, chunk->name) != 0) {
        tm_listing_refuse(job->listing, chunk->name, why);
        job->refused = g_array_index(refusals, TmRefusal, refusals->len - 1).name;
    }
    return true;
}

static Part *part_of(Job *job, const char *name, GError **error)
{
    Part *part = g_hash_table_lookup(job->parts, name);
    if (part)
        return part;
    g_autoptr(GError) why = NULL;
    TmFile *file = job->listing->open_part(name, job->listing->opener, &why);
    if (!file && why->code != ENOENT) {
        g_propagate_error(error, g_steal_pointer(&why));
        return NULL;
    }
    if (g_hash_table_size(job->parts) == MAX_FILES) {
        tm_set_error(error, EFBIG, "the index is over the limit of 100,000 files");
        return NULL;
    }
    if (file)
        tm_file_expect_checksums(file);
    part = g_memdup2(&(Part){.file = file}, sizeof *part);
    g_hash_table_insert(job->parts, g_strdup(name), part);
    return part;
}

static bool claim(Part *part, const TmChunk *chunk, uint64_t size, GError **why)
{
    if (!part->file)
        return tm_fail(why, ENOENT, "it needs %.200s, the file of a rank, which is missing", chunk->file);
    uint64_t room = tm_file_size(part->file);
    if (chunk->length > room || chunk->offset > room - chunk->length)
        return tm_fail(why, EINVAL, "it lies past the end of %.200s, which is truncated", chunk->file);
    if (size == chunk->length)
        return tm_fail(
            why, EINVAL,
            "it was saved with serialization_format SAFETENSORS, whose index does not say where it lies");
    if (size > chunk->length || chunk->length > room - part->claimed)
        return tm_fail(why, EINVAL, "the index gives it bytes that %.200s does not have for it", chunk->file);
    part->claimed += chunk->length;
    return true;
}

/* Any value that is no tensor is saved whole, and may have tensors in it. */
static bool add_value(Job *job, const TmChunk *chunk, TmFile *file, GError **error)
{
    guint first = job->listing->tensors->len;
    g_autoptr(GError) why = NULL;
    if (tm_chunk_list((TmRange){file, chunk->offset, chunk->length}, chunk->name, job->listing, &why))
        return true;
    g_array_set_size(job->listing->tensors, first);
    return tm_error_is_passing(why) ? tm_fail(error, why->code, "%s", why->message)
                                    : refuse(job, chunk, why->message);
}

static bool add_chunk(const TmChunk *chunk, const GError *refusal, void *data, GError **error)
{
    Job *job = data;
    if (refusal)
        return refuse(job, chunk, refusal->message);
    const TmBox *box = &chunk->box;
    TmTensor tile = {chunk->name, chunk->type, box->shape, .offset = chunk->offset, .rank = box->rank};
    g_autoptr(GError) why = NULL;
    if (chunk->file) {
        Part *part = part_of(job, chunk->file, error);
        if (!part)
            return false;
        if ((chunk->type && !tm_shape_bytes(box->shape, box->rank, chunk->type->bits, &tile.size, &why)) ||
            !claim(part, chunk, tile.size, &why))
            return refuse(job, chunk, why->message);
        if (!chunk->type)
            return add_value(job, chunk, part->file, error);
        tile.file = part->file;
        tile.encoding = tm_encoding_chunk(chunk->length);
    }
    tm_tile_place(&tile, (TmPlace){box->whole, .offsets = box->offsets});
    return tm_listing_add(job->listing, tile, error);
}

static bool list(TmRange bytes, G_GNUC_UNUSED const char *head, TmListing *listing, GError **error)
{
    if (bytes.size > (uint64_t)TM_MAX_PICKLE * TM_INDEX_SCALE)
        return tm_fail(error, EFBIG, "the index is over the limit of 512 MiB");
    g_autoptr(GBytes) text = tm_file_read_bytes(bytes.file, bytes.size, bytes.offset, error);
    g_autoptr(GHashTable) parts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_tree_replace(listing->metadata, g_strdup("format"), g_strdup("pt"));
    return text && tm_dcp_parse(text, add_chunk, &(Job){listing, .parts = parts}, error);
}

const TmSourceFormat tm_dcp_format = {.recognise = tm_dcp_recognise, .list = list};
