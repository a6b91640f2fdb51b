/* The stretches of a file that have a CRC-32, which is compared as they are read.
 *
 * The sum follows a reader that goes from the start, while the bytes are at hand, and takes no notice of one
 * that jumps about. Once as much has been read of a stretch as its smallest tensor has, the rest is summed.
 * So the read that completes a tensor is the latest to fail, and all reads after it do. For any thread. */
#pragma once

#include "format/error.h"

#include <stdint.h>

typedef struct TmChecksums TmChecksums;

typedef struct {
    uint64_t offset;
    uint64_t size;
    uint32_t crc;
} TmSummed;

/* How the bytes that no read has given are got. */
typedef struct {
    bool (*read)(const void *data, void *out, size_t size, uint64_t offset, GError **error);
    const void *data;
} TmSummable;

TmChecksums *tm_checksums_new(void);

/* Notes a tensor in a stretch, of which a whole read takes `bytes`. Only before the first read of that
 * stretch. */
void tm_checksums_add(TmChecksums *checksums, TmSummed stretch, const char *tensor, uint64_t bytes);
void tm_checksums_free(TmChecksums *checksums);

/* Notes a read of the file. `data` is what it gave, or NULL if the kernel has moved the bytes. A
 * mismatch is EBADMSG, and the caller puts the path before it. */
bool tm_checksums_note(TmChecksums *checksums, TmSummable file, const void *data, uint64_t size,
                       uint64_t offset, GError **error);

/* Does the work for such a read ahead of it. An error is left for the read to meet. */
void tm_checksums_prepare(TmChecksums *checksums, TmSummable file, uint64_t size, uint64_t offset);
