#include "remote/ahead.h"

enum {
    /* A shorter run may be all that is wanted. Before its tensors are known, it may be a file's header. */
    LEAST_RUN = 64 << 10,
    LEAST_RUN_UNDIVIDED = 256 << 10,
    GROWTH = 8,
    LEAST_PIECE = 256 << 10,
    /* A reader that has read much before gets up to this at once. */
    MAX_TRUST = 16 << 20,
};

/* The number of tensors that begin at or before the offset. */
static guint count_before(const GArray *starts, uint64_t offset)
{
    guint low = 0;
    for (guint high = starts ? starts->len : 0; low < high;) {
        guint middle = low + (high - low) / 2;
        if (g_array_index(starts, uint64_t, middle) <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Whoever begins a tensor mostly reads all of it. The next one in the file is seldom the next that is wanted,
 * so it is fetched only for a reader that has come through others, and at most half as far as it has. */
TmGuess tm_guess_ahead(const GArray *starts, uint64_t file_size, uint64_t served, uint64_t run,
                       uint64_t offset, uint64_t end)
{
    guint before = count_before(starts, end - 1);
    uint64_t first = before ? g_array_index(starts, uint64_t, before - 1) : 0;
    uint64_t last = starts && before < starts->len ? g_array_index(starts, uint64_t, before) : file_size;
    run = before ? MAX(run, g_array_index(starts, uint64_t, 0)) : run;
    uint64_t within = offset - MIN(MAX(run, first), offset);
    uint64_t through = first - MIN(run, first);
    uint64_t own = within < (starts ? LEAST_RUN : LEAST_RUN_UNDIVIDED)
                       ? 0
                       : MIN(MAX(within * GROWTH, MIN(served / 4, MAX_TRUST)), TM_MAX_AHEAD);
    uint64_t others = through < LEAST_RUN_UNDIVIDED ? 0 : MIN(through / 2, TM_MAX_AHEAD);
    uint64_t reach = MAX(MIN(end + own, last), MIN(end + others, file_size));
    return (TmGuess){reach, CLAMP(MAX(own, others) / GROWTH, LEAST_PIECE, TM_MAX_FETCH),
                     reach == file_size ? file_size : last};
}

bool tm_reads_a_tail(const GArray *starts, uint64_t offset, uint64_t end)
{
    guint before = count_before(starts, offset);
    return before && g_array_index(starts, uint64_t, before - 1) < offset &&
           count_before(starts, end) > before;
}
