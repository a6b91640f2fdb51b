/* How far to fetch ahead of a reader that has not said what it will read. */
#pragma once

#include <glib.h>
#include <stdint.h>

enum { TM_MAX_FETCH = 8 << 20, TM_MAX_AHEAD = 64 << 20 };

typedef struct {
    uint64_t end;   /* fetch up to here */
    uint64_t piece; /* in ranges of this size */
    uint64_t edge;  /* and in a smaller one only if that ends here */
} TmGuess;

/* For a read from `offset` to `end`, in a run of reads that began at `run`. `starts` are those of the file's
 * tensors, or NULL. */
TmGuess tm_guess_ahead(const GArray *starts, uint64_t file_size, uint64_t run, uint64_t offset, uint64_t end);
