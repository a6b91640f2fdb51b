/* Publishing a mount: one plan of the tree at a time. For any thread. */
#pragma once

#include "publish/report.h"
#include "publish/state.h"

/* Only a commit and an unmount may replace what existed before the mount. If another would have to, its plan
 * is *withheld*: the changes become durable in the work folder, and the output stays as it is. So is that of
 * an autosave that would fill the disk. The first four end a mount, and the later of them wins. */
typedef enum {
    TM_PUBLISH_SIGNAL,  /* or a broken connection */
    TM_PUBLISH_UNMOUNT, /* in both, the work folder is about to go, so the blobs need no sync */
    TM_PUBLISH_ABANDON, /* as the next, but if it has resumed earlier work, all stays in the work folder */
    TM_PUBLISH_NOTHING, /* an unmount that discards */
    TM_PUBLISH_COMMIT,
    TM_PUBLISH_FSYNC,    /* both take edits that are still open as they are */
    TM_PUBLISH_AUTOSAVE, /* does nothing if nothing has changed, or it would replace something */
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

/* On a read-only mount it does nothing, which is a failure for a commit. */
bool tm_publish(TmSession *session, TmPublish *publish, GError **error);

/* A reference to what pending changes are measured against. */
TmPlan *tm_published_plan(TmSession *session);

/* For a discard: tells what stays published, if anything. */
void tm_published_recall(TmSession *session, TmReport *report);
