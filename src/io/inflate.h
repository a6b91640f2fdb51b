/* A deflated stretch of a file, readable at any offset and from any thread.
 *
 * Deflate can only go forward, so reads leave restart points behind: where they ended, and at intervals. All
 * streams share 20 MiB of those, and the least recently used go first. */
#pragma once

#include "io/file.h"

typedef struct {
    uint64_t offset;
    uint64_t stored;
    uint64_t size; /* when inflated */
    uint32_t crc;  /* which a read of the last byte checks, unless it is 0 */
} TmDeflated;

typedef struct TmInflater TmInflater;

TmInflater *tm_inflater_new(TmDeflated deflated);
TmInflater *tm_inflater_ref(TmInflater *inflater);
void tm_inflater_unref(TmInflater *inflater);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmInflater, tm_inflater_unref)

/* The range must lie within the size. */
bool tm_inflater_read(TmInflater *inflater, const TmLoan *loan, void *out, size_t size, uint64_t offset,
                      GError **error);

/* The same for a reader that jumps about. The stream is inflated once, into a nameless temporary file. */
bool tm_inflater_pick(TmInflater *inflater, const TmLoan *loan, void *out, size_t size, uint64_t offset,
                      GError **error);
