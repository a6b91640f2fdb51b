/* What a session is made of.
 *
 * Lock order: `publishing`, and then either `lock` or the vfs's. */
#pragma once

#include "output/output.h"
#include "publish/config.h"
#include "vfs/vfs.h"

typedef struct {
    const TmConfig *config;
    TmLog *log;
    TmCheckpoint *source;
    TmVfs *vfs;
    TmFit *fit;       /* of a read-only mount; an output has its own */
    TmOutput *output; /* this and all below are unset if it is read-only */
    TmStage *stage;
    struct TmAutosave *autosave; /* NULL unless it runs */
    bool resumed;
    bool fresh; /* the work folder was made by this mount, and is still there */

    pthread_mutex_t publishing;
    atomic_bool busy;
    bool in_sync;     /* the output held `published` when it had the base's output stamp */
    TmPlan *reported; /* as of the last report */

    pthread_mutex_t lock;
    TmPlan *published; /* or the source's; NULL until it is needed */
} TmSession;
