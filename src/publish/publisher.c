#include "publish/publisher.h"

#include "format/text.h"
#include "io/lock.h"
#include "publish/changes.h"
#include "publish/transaction.h"

#include <sys/statvfs.h>

#define TAKEN_OPEN "%s: taken as it is, though still open for writing"

enum { AUTOSAVE_SHARE = 10 };

TmPlan *tm_published_plan(TmSession *session)
{
    TM_HOLDING(&session->lock);
    if (!session->published)
        session->published = tm_plan_of_source(session->source, session->output->layout->companions);
    return tm_plan_ref(session->published);
}

/* Whether each companion that was written since has a name that is free in the output. */
static bool companions_are_new(const TmOutput *output, const TmPlan *earlier, const TmPlan *plan)
{
    for (guint i = 0; i < plan->files->len; i++) {
        const TmPlanFile *file = &g_array_index(plan->files, TmPlanFile, i);
        const TmPlanFile *before = tm_plan_file(earlier, file->path);
        if (file->id && !(before && before->id == file->id) && !tm_output_lacks(output, file->path))
            return false;
    }
    return true;
}

/* Whether publishing it would replace something that existed before the mount. */
static bool would_replace(const TmSession *session, const TmPlan *earlier, const TmPlan *plan, bool *changed)
{
    g_auto(TmChanges) changes = {0};
    tm_changes_find(earlier, plan, false, &changes);
    bool adds = !tm_changes_beyond_adding(&changes) && companions_are_new(session->output, earlier, plan);
    *changed = tm_changes_any(&changes);
    /* A source that drew a warning may hold more than we show of it, and so more than we would write. */
    bool drops = *changed && !session->output->published && session->source->warnings->len > 0;
    return session->stage->base.existed && (!session->in_sync || !adds || drops);
}

/* An autosave copies, as more may come. That copy must not take the space that the rest will need. */
static bool is_too_costly(const TmSession *session, const TmPlan *plan)
{
    double bytes = 0;
    for (guint i = 0; plan->piled && i < plan->items->len; i++)
        bytes += (double)g_array_index(plan->items, TmItem, i).from->size;
    struct statvfs disk;
    return bytes >= (double)tm_pile_threshold() && statvfs(session->output->work.path, &disk) == 0 &&
           bytes * AUTOSAVE_SHARE > (double)disk.f_bavail * (double)disk.f_frsize;
}

/* Leaves the plan unpledged if there is to be no publish. */
static bool take_plan(TmSession *session, const TmPlan *earlier, TmPublish *publish, GError **error)
{
    TmPublishMode mode = publish->mode;
    tm_vfs_pause(session->vfs, true);
    publish->plan = tm_vfs_plan(session->vfs, mode == TM_PUBLISH_COMMIT || mode == TM_PUBLISH_FSYNC, error);
    bool ok = publish->plan != NULL;
    bool changed = false;
    if (ok && mode != TM_PUBLISH_COMMIT && mode != TM_PUBLISH_UNMOUNT)
        publish->withheld = would_replace(session, earlier, publish->plan, &changed);
    if (ok && (mode != TM_PUBLISH_AUTOSAVE || (changed && !publish->withheld))) {
        session->busy = true;
        publish->withheld |= mode == TM_PUBLISH_AUTOSAVE && is_too_costly(session, publish->plan);
        ok = tm_vfs_pledge(session->vfs, publish->plan, error);
        if (!publish->withheld)
            tm_vfs_forget_removals(session->vfs, mode == TM_PUBLISH_AUTOSAVE);
    }
    tm_vfs_proceed(session->vfs);
    return ok;
}

static bool transact(TmSession *session, const TmPlan *earlier, const TmPublish *publish, GError **error)
{
    TmOutput *output = session->output;
    TmBase *base = &session->stage->base;
    uint64_t stamp = 0;
    if (!tm_output_settle(output, error) || !tm_output_stamp(output, &stamp, error))
        return false;
    TmTransaction transaction = {
        session->config,
        output,
        publish->plan,
        publish->progress ? publish->progress : &(TmProgress){0},
        session->vfs,
        earlier,
        /* If what we published has been deleted or altered, the staged files are its only copy. */
        .has_earlier = session->in_sync && (stamp == base->output_stamp || !output->published),
        .last = publish->mode == TM_PUBLISH_UNMOUNT || publish->mode == TM_PUBLISH_SIGNAL,
    };
    output->sealing = transaction.last                       ? TM_SEAL_ALL
                      : publish->mode == TM_PUBLISH_AUTOSAVE ? TM_SEAL_NONE
                                                             : TM_SEAL_GROWN;
    bool ok = tm_transact(&transaction, error);
    if (transaction.installed) {
        base->output_stamp = output->next_stamp;
        /* After a failed sync only writing it all again makes sure. */
        session->in_sync = ok;
        TM_HOLDING(&session->lock);
        tm_plan_unref(session->published);
        session->published = tm_plan_ref(publish->plan);
    }
    return ok;
}

static void summarise(TmSession *session, const TmPlan *plan, TmReport *report)
{
    g_autoptr(TmPlan) reported = g_steal_pointer(&session->reported);
    session->reported = tm_published_plan(session);
    bool written = reported != session->reported;
    g_auto(TmChanges) changes = {0};
    tm_changes_find(reported, session->reported, true, &changes);
    *report = tm_report_begin(written ? "published" : "nothing changed in", session->output->path, plan);
    tm_report_changes(report, &changes, written);
    if (written)
        tm_report_notes(report, plan, changes.written, session->reported->notes);
    for (guint i = 0; i < plan->open->len; i++)
        tm_append_line(report->summary, "  " TAKEN_OPEN, (char *)plan->open->pdata[i]);
    if (plan->left_out->len)
        tm_append_line(report->summary, "  %u left out", plan->left_out->len);
    tm_report_faults(report, session->output, plan);
}

bool tm_publish(TmSession *session, TmPublish *publish, GError **error)
{
    if (!session->output)
        return publish->mode != TM_PUBLISH_COMMIT ||
               tm_fail(error, EROFS, "the mount is read-only; mount with --output to save changes");
    TM_HOLDING(&session->publishing);
    g_autoptr(TmPlan) earlier = tm_published_plan(session);
    if (!session->reported)
        session->reported = tm_plan_ref(earlier);
    bool ok = take_plan(session, earlier, publish, error);
    TmPlan *plan = publish->plan;
    if (ok && plan->pledged)
        ok = publish->withheld ? tm_vfs_secure(session->vfs, plan, error)
                               : transact(session, earlier, publish, error);
    session->busy = false;
    if (ok && publish->report && !publish->withheld)
        summarise(session, plan, publish->report);
    for (guint i = 0; ok && !publish->report && i < plan->open->len; i++)
        tm_log(session->log, TAKEN_OPEN, (char *)plan->open->pdata[i]);
    if (plan)
        tm_vfs_release_plan(session->vfs, plan);
    return ok || tm_fail_prefix(error, "cannot publish %s: ", session->output->path);
}

void tm_published_recall(TmSession *session, TmReport *report)
{
    if (!session->output->published)
        return;
    *report = tm_report_new();
    tm_append_line(report->summary,
                   "discarded what was unpublished; %s keeps what autosave or a commit had already published",
                   session->output->path);
    g_autoptr(TmPlan) source = tm_plan_of_source(session->source, session->output->layout->companions);
    g_auto(TmChanges) changes = {0};
    tm_changes_find(source, session->published ? session->published : source, true, &changes);
    for (TmChangeKind kind = TM_ADDED; kind < TM_CHANGE_KINDS; kind++)
        tm_changes_line(&changes, kind, report->summary);
}
