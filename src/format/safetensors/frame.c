/* The length that precedes the JSON. */
#include "format/error.h"
#include "format/safetensors/header.h"
#include "format/sniff.h"

#include <inttypes.h>
#include <string.h>

/* A legal length can begin with the bytes of a magic number, so those count only against others. */
bool tm_header_recognise(const char *head, uint64_t file_size)
{
    size_t size = MIN(file_size, TM_SNIFF_SIZE);
    uint64_t length = tm_sniff_length(head, size);
    if (size < TM_LENGTH_SIZE || length == 0)
        return false;
    if (length > TM_MAX_HEADER)
        return !tm_sniff_magic(head, size) && !g_utf8_validate_len(head, TM_LENGTH_SIZE, NULL) &&
               (length >> 32 == 0 || (size > TM_LENGTH_SIZE && head[TM_LENGTH_SIZE] == '{'));
    return size == TM_LENGTH_SIZE || (head[TM_LENGTH_SIZE] && strchr("{[ \t\r\n", head[TM_LENGTH_SIZE]));
}

bool tm_header_length(const char *head, uint64_t file_size, uint64_t *length, GError **error)
{
    *length = tm_sniff_length(head, file_size);
    if (*length > TM_MAX_HEADER)
        return tm_fail(error, EFBIG, "the header of %" PRIu64 " bytes is over the limit of 100,000,000",
                       *length);
    if (*length > file_size - TM_LENGTH_SIZE)
        return tm_fail(error, EINVAL,
                       "truncated inside the header: at least %" PRIu64
                       " bytes are missing and --salvage finds nothing; download it again",
                       *length - (file_size - TM_LENGTH_SIZE));
    return true;
}
