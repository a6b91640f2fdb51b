/* A transaction takes a plan to an output: it chooses the types, writes and syncs the new files in the work
 * folder, and renames them into place. A mount and `pack` both use it. */
#pragma once

#include "publish/config.h"
#include "vfs/durable/install.h"

typedef struct {
    const TmConfig *config;
    TmOutput *output;
    TmPlan *plan;
    TmProgress *progress;

    /* For a mount. */
    TmVfs *vfs;
    const TmPlan *earlier; /* the plan before */
    bool has_earlier;      /* the output holds that, so an equal plan is not written */
    bool last;             /* as for tm_vfs_install */

    bool installed; /* set once there is no way back, which can be so even after a failure */
} TmTransaction;

bool tm_transact(TmTransaction *transaction, GError **error);

/* As tm_output_rehearse. */
bool tm_rehearse(const TmTransaction *transaction, GArray *listing, GError **error);
