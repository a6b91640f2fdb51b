#include "format/error.h"
#include "format/metadata.h"
#include "format/safetensors/header.h"
#include "format/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANK = 1024 };

typedef enum { FIELD_DTYPE, FIELD_SHAPE, FIELD_OFFSETS, FIELD_OTHER } Field;

static const char *const field_names[] = {"dtype", "shape", "data_offsets"};

typedef struct {
    TmJson json;
    TmListing *listing;
    uint64_t data_start;
    bool seen_metadata;
    bool warned_of_spelling;
    bool warned_of_unknown;
    GString *key;
    /* The entry being read. */
    GString *name;
    GString *dtype;
    size_t rank;
    size_t offset_count;
    uint64_t offsets[2];
    uint64_t shape[MAX_RANK];
} Parser;

static size_t read_integers(TmJson *json, uint64_t *out, size_t room, const char *too_many)
{
    size_t count = 0;
    tm_json_open(json, '[');
    while (tm_json_element(json)) {
        if (count == room)
            tm_json_refuse(json, too_many);
        else
            tm_json_uint(json, &out[count++]);
    }
    return count;
}

/* The safetensors library also takes {"F32": null} for "F32". */
static void read_dtype(Parser *parser)
{
    TmJson *json = &parser->json;
    if (tm_json_peek(json) != '{') {
        tm_json_string(json, parser->dtype);
        return;
    }
    tm_json_open(json, '{');
    if (!tm_json_member(json, parser->dtype) || !tm_json_skip(json) || tm_json_member(json, parser->key))
        tm_json_refuse(json, "dtype is not a string");
}

static void read_field(Parser *parser, Field field)
{
    TmJson *json = &parser->json;
    if (field == FIELD_DTYPE)
        read_dtype(parser);
    else if (field == FIELD_SHAPE)
        parser->rank = read_integers(json, parser->shape, MAX_RANK, "the rank is over the limit of 1,024");
    else if (field == FIELD_OFFSETS)
        parser->offset_count = read_integers(json, parser->offsets, 2, "data_offsets has over two numbers");
    else
        tm_json_skip(json);
}

/* Reads an entry as an object or, as the safetensors library allows, as a list of its three
 * fields. Returns a bit for each field that it had. */
static unsigned read_fields(Parser *parser)
{
    TmJson *json = &parser->json;
    unsigned seen = 0;
    if (tm_json_peek(json) == '[') {
        tm_json_open(json, '[');
        for (Field field = FIELD_DTYPE; tm_json_element(json); field++) {
            if (field == FIELD_OTHER)
                tm_json_refuse(json, "expected a JSON object");
            read_field(parser, field);
            seen |= 1U << field;
        }
        return seen;
    }
    tm_json_open(json, '{');
    while (tm_json_member(json, parser->key)) {
        Field field = FIELD_DTYPE;
        while (field < FIELD_OTHER && strcmp(parser->key->str, field_names[field]) != 0)
            field++;
        if (field != FIELD_OTHER && (seen & 1U << field))
            tm_json_refuse(json, "a field is given twice");
        read_field(parser, field);
        seen |= 1U << field;
    }
    return seen;
}

static const TmDtype *resolve_dtype(Parser *parser, GError **error)
{
    const char *spelling = parser->dtype->str;
    const TmDtype *type = tm_dtype_named(spelling);
    if (type)
        return type;
    type = tm_dtype_resolve(spelling, error);
    if (type && type->id == TM_UNKNOWN && !parser->warned_of_unknown) {
        tm_listing_warn(parser->listing,
                        "tensor '%.200s' has the unknown type '%s', which is shown as raw bytes",
                        parser->name->str, spelling);
        parser->warned_of_unknown = true;
    } else if (type && type->id != TM_UNKNOWN && !parser->warned_of_spelling) {
        tm_listing_warn(parser->listing, "the type name '%s' is not standard and is read as %s", spelling,
                        type->name);
        parser->warned_of_spelling = true;
    }
    return type;
}

static bool check_extent(const Parser *parser, const TmDtype *type, GError **error)
{
    const uint64_t *offsets = parser->offsets;
    if (parser->offset_count != 2 || offsets[0] > offsets[1])
        return tm_fail(error, EINVAL, "data_offsets is not a start and an end");
    if (offsets[1] >= TM_MAX_BYTES)
        return tm_fail(error, EINVAL, "data_offsets overflows the size of any file");
    uint64_t needed = 0;
    if (!tm_shape_bytes(parser->shape, parser->rank, type->bits, &needed, error))
        return false;
    if (type->id == TM_UNKNOWN || needed == offsets[1] - offsets[0])
        return true;
    g_autofree char *shape = tm_shape_text(parser->shape, parser->rank);
    return tm_fail(error, EINVAL,
                   "shape %.200s of %s needs %" PRIu64 " bytes, but data_offsets gives %" PRIu64, shape,
                   type->name, needed, offsets[1] - offsets[0]);
}

static bool read_tensor(Parser *parser, GError **error)
{
    unsigned seen = read_fields(parser);
    if (parser->json.problem)
        return tm_json_finish(&parser->json, error);
    for (Field field = FIELD_DTYPE; field < FIELD_OTHER; field++)
        if (!(seen & 1U << field))
            return tm_fail(error, EINVAL, "the field '%s' is missing", field_names[field]);
    const TmDtype *type = resolve_dtype(parser, error);
    if (!type || !check_extent(parser, type, error))
        return false;

    TmListing *listing = parser->listing;
    TmTensor tensor = {
        .name = tm_arena_copy(listing->arena, parser->name->str, parser->name->len + 1),
        .dtype = type,
        .shape = tm_arena_copy(listing->arena, parser->shape, parser->rank * sizeof(uint64_t)),
        .rank = (uint32_t)parser->rank,
        .offset = parser->data_start + parser->offsets[0],
        .size = parser->offsets[1] - parser->offsets[0],
    };
    g_array_append_val(listing->tensors, tensor);
    return true;
}

static void read_metadata(Parser *parser)
{
    TmJson *json = &parser->json;
    if (parser->seen_metadata)
        tm_json_refuse(json, TM_METADATA_KEY " is given twice");
    parser->seen_metadata = true;
    if (tm_json_peek(json) == 'n')
        tm_json_skip(json);
    else if (tm_metadata_read(json, parser->listing->metadata))
        tm_listing_warn(parser->listing, "metadata values that are not strings are read as their JSON text");
}

static bool read_entries(Parser *parser, GError **error)
{
    tm_json_open(&parser->json, '{');
    while (tm_json_member(&parser->json, parser->name)) {
        if (strcmp(parser->name->str, TM_METADATA_KEY) == 0)
            read_metadata(parser);
        else if (parser->listing->tensors->len >= TM_MAX_TENSORS)
            return tm_fail(error, EFBIG, TM_TOO_MANY_TENSORS);
        else if (!read_tensor(parser, error))
            return tm_fail_prefix(error, "tensor '%.200s': ", parser->name->str);
    }
    if (tm_json_finish(&parser->json, error))
        return true;
    return tm_fail_prefix(error, "the header is damaged at or after the name '%.200s': ", parser->name->str);
}

static int by_offset(const void *a, const void *b)
{
    const TmTensor *x = a;
    const TmTensor *y = b;
    if (x->offset != y->offset)
        return x->offset < y->offset ? -1 : 1;
    return (x->size > y->size) - (x->size < y->size);
}

static void sort_by_offset(GArray *tensors, guint first)
{
    TmTensor *all = (TmTensor *)(void *)tensors->data;
    for (guint i = first + 1; i < tensors->len; i++) {
        if (by_offset(&all[i - 1], &all[i]) > 0) {
            qsort(all + first, tensors->len - first, sizeof *all, by_offset);
            return;
        }
    }
}

static bool handle_truncation(TmListing *listing, guint first, uint64_t file_size, uint64_t end,
                              GError **error)
{
    guint total = listing->tensors->len - first;
    guint kept = first;
    for (guint i = first; i < listing->tensors->len; i++) {
        TmTensor tensor = g_array_index(listing->tensors, TmTensor, i);
        if (tensor.size == 0 || tensor.offset + tensor.size <= file_size)
            g_array_index(listing->tensors, TmTensor, kept++) = tensor;
    }
    g_array_set_size(listing->tensors, kept);
    return tm_listing_truncated(listing, file_size, end, kept - first, total, error);
}

static bool check_layout(TmListing *listing, guint first, uint64_t data_start, uint64_t file_size,
                         GError **error)
{
    sort_by_offset(listing->tensors, first);
    uint64_t end = data_start;
    uint64_t gaps = 0;
    const char *previous = "";
    for (guint i = first; i < listing->tensors->len; i++) {
        const TmTensor *tensor = &g_array_index(listing->tensors, TmTensor, i);
        if (tensor->size == 0)
            continue;
        if (tensor->offset < end && strcmp(previous, tensor->name) == 0)
            return tm_fail(error, EINVAL, "duplicate tensor name '%.200s'", tensor->name);
        if (tensor->offset < end)
            return tm_fail(error, EINVAL, "tensors '%.200s' and '%.200s' overlap", previous, tensor->name);
        gaps += tensor->offset - end;
        end = tensor->offset + tensor->size;
        previous = tensor->name;
    }
    if (gaps)
        tm_listing_warn(listing, "gaps between tensors hold %" PRIu64 " bytes, which are ignored", gaps);
    if (end < file_size)
        tm_listing_warn(listing, "%" PRIu64 " bytes after the last tensor are ignored", file_size - end);
    return end <= file_size || handle_truncation(listing, first, file_size, end, error);
}

bool tm_header_parse(const char *text, size_t length, uint64_t file_size, TmListing *listing, GError **error)
{
    size_t used = length;
    while (used > 0 && (text[used - 1] == '\0' || text[used - 1] == ' '))
        used--;
    if (used < length && memchr(text + used, '\0', length - used))
        tm_listing_warn(listing, "the header is padded with NUL bytes, not blanks");

    g_autoptr(GString) key = g_string_new(NULL);
    g_autoptr(GString) name = g_string_new(NULL);
    g_autoptr(GString) dtype = g_string_new(NULL);
    Parser parser = {
        .json = tm_json_begin(text, used),
        .listing = listing,
        .data_start = TM_LENGTH_SIZE + length,
        .key = key,
        .name = name,
        .dtype = dtype,
    };
    guint first = listing->tensors->len;
    return read_entries(&parser, error) && check_layout(listing, first, parser.data_start, file_size, error);
}
