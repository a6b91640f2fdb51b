/* Publishing. Each function here takes the locks itself, unless it says otherwise. */
#pragma once

#include "publish/plan.h"

typedef enum {
    TM_PUBLISH_COMMIT,
    TM_PUBLISH_AUTOSAVE, /* does nothing where the rules of autosave forbid it */
    TM_PUBLISH_LAST,     /* the work folder is about to go, so the blobs need no sync */
} TmPublishMode;

/* Gives the plan that the output now holds, unless `plan` is NULL. `report` may be NULL too. */
bool tm_publish(TmVfs *vfs, TmPublishMode mode, TmProgress *progress, TmReport *report, TmPlan **plan,
                GError **error);

/* The plan that pending changes are measured against. Expects the lock held. */
TmPlan *tm_published_plan(TmVfs *vfs);

void tm_autosave_stop(TmVfs *vfs);
