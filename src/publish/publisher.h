/* The publisher takes plans of the tree to the output, one at a time, and knows what that holds.
 *
 * Lock order: the publisher's, then the vfs's. Each function here takes them itself, unless it says
 * otherwise. */
#pragma once

#include "output/output.h"
#include "publish/config.h"
#include "publish/report.h"
#include "vfs/plan.h"

typedef struct TmPublisher TmPublisher;

/* `published`: the output is the work of the mount that this one resumes. */
TmPublisher *tm_publisher_new(const TmConfig *config, TmVfs *vfs, TmOutput *output, const TmBase *base,
                              bool published);
void tm_publisher_free(TmPublisher *publisher);

/* Only the first two may replace what existed before the mount. If another would have to, its plan is
 * *withheld*: the changes become durable in the work folder, and the output stays as it is. */
typedef enum {
    TM_PUBLISH_COMMIT,   /* takes files that are still being edited as they are */
    TM_PUBLISH_UNMOUNT,  /* the work folder is about to go, so the blobs need no sync */
    TM_PUBLISH_FSYNC,    /* like a commit */
    TM_PUBLISH_SIGNAL,   /* like an unmount */
    TM_PUBLISH_AUTOSAVE, /* does nothing if nothing has changed, or it would be withheld */
} TmPublishMode;

/* Gives the plan that it took, unless `plan` is NULL. `progress` and `report` may be NULL too.
 */
bool tm_publish(TmPublisher *publisher, TmPublishMode mode, TmProgress *progress, TmReport *report,
                TmPlan **plan, GError **error);

/* For a discard: tells what stays published, if anything. */
void tm_publisher_recall(TmPublisher *publisher, TmReport *report);

/* Returns once no publish is under way. */
void tm_publisher_wait(TmPublisher *publisher);

/* These three expect the vfs's lock held. The plan is what pending changes are measured against, and
 * the first call releases the lock while it makes that. */
TmPlan *tm_published_plan(TmPublisher *publisher);
bool tm_publisher_busy(const TmPublisher *publisher);
bool tm_publisher_has_published(const TmPublisher *publisher);
