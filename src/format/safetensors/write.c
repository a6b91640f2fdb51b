#include "format/error.h"
#include "format/metadata.h"
#include "format/safetensors/header.h"
#include "format/text.h"

#include <string.h>

int tm_header_order(const TmDtype *a_type, const char *a_name, const TmDtype *b_type, const char *b_name)
{
    if (a_type->id != b_type->id)
        return (int)a_type->id - (int)b_type->id;
    return a_type == b_type ? tm_compare_bytes(a_name, b_name) : strcmp(a_type->name, b_type->name);
}

GString *tm_header_begin(GTree *metadata)
{
    GString *header = g_string_set_size(g_string_new(NULL), TM_LENGTH_SIZE);
    g_string_append_c(header, '{');
    if (g_tree_nnodes(metadata) > 0) {
        g_string_append(header, "\"" TM_METADATA_KEY "\":");
        tm_metadata_append_compact(header, metadata);
    }
    return header;
}

static bool check_length(const GString *header, GError **error)
{
    return header->len - TM_LENGTH_SIZE <= TM_MAX_HEADER ||
           tm_fail(error, EFBIG,
                   "the header would pass the limit of 100,000,000 bytes; "
                   "write smaller shards with --max-shard-size");
}

bool tm_header_add(GString *header, const TmTensor *tensor, GError **error)
{
    if (header->len > TM_LENGTH_SIZE + 1)
        g_string_append_c(header, ',');
    tm_json_quote(header, tensor->name);
    g_string_append(header, ":{\"dtype\":");
    tm_json_quote(header, tensor->dtype->name);
    g_string_append(header, ",\"shape\":[");
    tm_append_dims(header, tensor->shape, tensor->rank, ",");
    g_string_append(header, "],\"data_offsets\":[");
    tm_append_dims(header, (uint64_t[]){tensor->offset, tensor->offset + tensor->size}, 2, ",");
    g_string_append(header, "]}");
    return check_length(header, error);
}

bool tm_header_finish_at(GString *header, size_t block, size_t place, GError **error)
{
    g_string_append_c(header, '}');
    while (header->len % block != place)
        g_string_append_c(header, ' ');
    uint64_t length = header->len - TM_LENGTH_SIZE;
    memcpy(header->str, &length, sizeof length);
    return check_length(header, error);
}

bool tm_header_finish(GString *header, GError **error)
{
    return tm_header_finish_at(header, TM_HEADER_ALIGN, 0, error);
}
