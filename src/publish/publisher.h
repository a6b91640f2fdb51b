/* Publishing a mount: one plan of the tree at a time. For any thread. */
#pragma once

#include "publish/report.h"
#include "publish/state.h"

/* Only the first two may replace what existed before the mount. If another would have to, its plan is
 * *withheld*: the changes become durable in the work folder, and the output stays as it is. */
typedef enum {
    TM_PUBLISH_COMMIT,   /* takes files that are still being edited as they are */
    TM_PUBLISH_UNMOUNT,  /* the work folder is about to go, so the blobs need no sync */
    TM_PUBLISH_FSYNC,    /* like a commit */
    TM_PUBLISH_SIGNAL,   /* like an unmount */
    TM_PUBLISH_AUTOSAVE, /* does nothing if nothing has changed, or it would be withheld */
} TmPublishMode;

typedef struct {
    TmPublishMode mode;
    TmProgress *progress; /* these two may be NULL */
    TmReport *report;

    /* What came of it. */
    TmPlan *plan;
    bool withheld;
} TmPublish;

static inline void tm_publish_clear(TmPublish *publish)
{
    g_clear_pointer(&publish->plan, tm_plan_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmPublish, tm_publish_clear)

bool tm_publish(TmSession *session, TmPublish *publish, GError **error);

/* A reference to what pending changes are measured against. */
TmPlan *tm_published_plan(TmSession *session);

/* For a discard: tells what stays published, if anything. */
void tm_published_recall(TmSession *session, TmReport *report);
