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
    uint32_t crc;  /* 0 for none */
} TmDeflated;

typedef struct TmInflater TmInflater;

TmInflater *tm_inflater_new(TmDeflated deflated);
TmInflater *tm_inflater_ref(TmInflater *inflater);
void tm_inflater_unref(TmInflater *inflater);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmInflater, tm_inflater_unref)

/* The range must lie within the size. Damage anywhere can change any later byte, so the first read inflates
 * all and compares the checksum. */
bool tm_inflater_read(TmInflater *inflater, const TmLoan *loan, void *out, size_t size, uint64_t offset,
                      GError **error);

/* The first bytes, unchecked, for a header. */
bool tm_inflater_peek(TmInflater *inflater, const TmLoan *loan, void *out, size_t size, GError **error);

/* As tm_inflater_read, for a reader that jumps about. The stream is inflated once, into a nameless temporary
 * file. */
bool tm_inflater_pick(TmInflater *inflater, const TmLoan *loan, void *out, size_t size, uint64_t offset,
                      GError **error);
