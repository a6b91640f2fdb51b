/* Writing once: the shards that lie in piles already, and need only a header. */
#pragma once

#include "output/plan.h"

/* What becomes of the pile of a shard. All is unset for a small or an edited checkpoint. */
typedef struct {
    TmPile *pile;         /* that its items fill from the start, in order and as they are */
    bool young;           /* more may come, and it is cheap to copy until then */
    const char *obstacle; /* or else why there is none */
} TmAppending;

typedef struct {
    GPtrArray *items;
    TmAppending appending;
} TmPileRun;

typedef struct {
    GArray *runs;         /* of TmPileRun, in the order written */
    GPtrArray *rest;      /* if there are runs: the other items */
    const char *obstacle; /* why not all are in runs, though they are large. It lasts as long as the plan */
} TmPileRuns;

/* Finds them among `items` (of TmItem *), for shards of at most `limit`
 * bytes. With a limit of 0 they must all go into one file. */
TmPileRuns tm_runs_find(const TmPlan *plan, const GPtrArray *items, uint64_t limit);
void tm_runs_clear(TmPileRuns *runs);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmPileRuns, tm_runs_clear)
