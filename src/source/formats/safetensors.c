#include "format/safetensors/header.h"
#include "source/formats/format.h"

static uint64_t header_size(const char *head, uint64_t file_size)
{
    uint64_t length = 0;
    return tm_header_length(head, file_size, &length, NULL) ? TM_LENGTH_SIZE + length : 0;
}

static bool list(TmRange bytes, const char *head, TmListing *listing, GError **error)
{
    uint64_t length = 0;
    if (!tm_header_length(head, bytes.size, &length, error))
        return false;
    g_autoptr(GBytes) text = tm_file_read_bytes(bytes.file, length, TM_LENGTH_SIZE, error);
    return text && tm_header_parse(g_bytes_get_data(text, NULL), length, bytes.size, listing, error);
}

const TmSourceFormat tm_safetensors_format = {
    .native = true,
    .recognise = tm_header_recognise,
    .header_size = header_size,
    .list = list,
};
