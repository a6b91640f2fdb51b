/* Progress of long work, and the way to stop it. */
#pragma once

#include "format/error.h"

#include <stdint.h>

typedef struct TmProgress TmProgress;

struct TmProgress {
    /* Returns false to stop the work. May be NULL. */
    bool (*report)(const TmProgress *progress);
    void *data;
    uint64_t done;
    uint64_t total;
    uint64_t cloned;   /* of what is done: bytes that share blocks with their source */
    int clone_refusal; /* the errno with which a filesystem last refused that, or 0 */
};

/* Fails with ECANCELED if the work is to stop. `progress` may be NULL. */
static inline bool tm_progress_add(TmProgress *progress, uint64_t bytes, GError **error)
{
    if (!progress)
        return true;
    progress->done += bytes;
    return !progress->report || progress->report(progress) || tm_fail(error, ECANCELED, "interrupted");
}
