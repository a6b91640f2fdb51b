/* How far to fetch ahead of a reader that has not said what it will read. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum { TM_MAX_FETCH = 8 << 20, TM_MAX_AHEAD = 64 << 20 };

typedef struct {
    uint64_t end;   /* fetch up to here */
    uint64_t piece; /* in ranges of this size */
    uint64_t edge;  /* and in a smaller one only if that ends here */
} TmGuess;

/* For a read from `offset` to `end`, in a run of reads that began at `run`. `starts` are those of the file's
 * tensors, or NULL. `served` is how much was read of it so far. */
TmGuess tm_guess_ahead(const GArray *starts, uint64_t file_size, uint64_t served, uint64_t run,
                       uint64_t offset, uint64_t end);

/* Whether a read begins inside a tensor, and goes to its end. */
bool tm_reads_a_tail(const GArray *starts, uint64_t offset, uint64_t end);
