#include "publish/session.h"

#include "format/text.h"
#include "publish/autosave.h"
#include "publish/status.h"
#include "source/quantized/dequantize.h"
#include "vfs/durable/left_out.h"

#define WITHHELD \
    "not published, as only a commit or an unmount replaces what %s held; the changes wait in %s for one, " \
    "or for the same mount command"

struct TmSession {
    TmStart start;
    TmPublisher *publisher; /* NULL: read-only */
    TmAutosave *autosave;   /* NULL unless it runs */
    bool finished;
};

TmSession *tm_session_new(const TmConfig *config, void (*say)(const char *message), GError **error)
{
    g_autoptr(TmSession) session = g_new(TmSession, 1);
    *session = (TmSession){.start = {.config = config, .log = tm_log_new(say)}};
    TmStart *start = &session->start;
    if (!tm_start(start, error))
        return NULL;
    if (start->output)
        session->publisher =
            tm_publisher_new(config, start->vfs, start->output, &start->base, start->published);
    g_auto(GStrv) warnings = tm_checkpoint_warnings(start->source);
    for (char **warning = warnings; *warning; warning++)
        tm_log(start->log, "warning: %s", *warning);
    if (!config->opening.dequantize && tm_looks_quantized(start->source))
        tm_log(start->log,
               "note: the weights are quantized; --dequantize shows the numbers that they stand for");
    return g_steal_pointer(&session);
}

static bool is_untouched(const TmSession *session)
{
    return session->start.fresh && !session->finished && tm_gate_changes(session->start.vfs->gate) == 0 &&
           !(session->publisher && tm_publisher_has_published(session->publisher));
}

void tm_session_free(TmSession *session)
{
    TmStart *start = &session->start;
    g_clear_pointer(&session->autosave, tm_autosave_stop);
    /* An untouched work folder would do no harm, so an error is of no interest. */
    if (is_untouched(session))
        (void)(tm_output_settle(start->output, NULL) && tm_stage_erase(start->stage, NULL));
    g_clear_pointer(&session->publisher, tm_publisher_free);
    g_clear_pointer(&start->vfs, tm_vfs_free);
    g_clear_pointer(&start->stage, tm_stage_free);
    g_clear_pointer(&start->output, tm_output_free);
    g_clear_pointer(&start->fit, tm_fit_free);
    g_clear_pointer(&start->source, tm_checkpoint_free);
    tm_log_free(start->log);
    g_free(session);
}

TmVfs *tm_session_vfs(const TmSession *session)
{
    return session->start.vfs;
}

TmLog *tm_session_log(const TmSession *session)
{
    return session->start.log;
}

const TmConfig *tm_session_config(const TmSession *session)
{
    return session->start.config;
}

const TmOutput *tm_session_output(const TmSession *session)
{
    return session->start.output;
}

bool tm_session_announce(TmSession *session, const char *address, GError **error)
{
    return !session->publisher ||
           tm_workdir_announce(tm_output_workdir(session->start.output), address, error);
}

bool tm_session_commit(TmSession *session, TmProgress *progress, TmReport *report, GError **error)
{
    if (!session->publisher)
        return tm_fail(error, EROFS, "the mount is read-only; mount with --output to save changes");
    return tm_publish(session->publisher, TM_PUBLISH_COMMIT, progress, report, NULL, error);
}

bool tm_session_sync(TmSession *session, GError **error)
{
    const TmOutput *output = session->start.output;
    g_autoptr(TmPlan) plan = NULL;
    if (!tm_publish(session->publisher, TM_PUBLISH_FSYNC, NULL, NULL, &plan, error))
        return false;
    if (plan->withheld)
        tm_log(session->start.log, "fsync: " WITHHELD, tm_output_path(output),
               tm_output_workdir(output)->path);
    for (guint i = 0; i < plan->left_out->len; i++) {
        const TmLeftOut *entry = &g_array_index(plan->left_out, TmLeftOut, i);
        if (!entry->scratch)
            return tm_fail(error, EIO, "fsync: left out %s: %s", entry->path, entry->reason);
    }
    return true;
}

static TmPublishMode mode_for(TmEnding ending)
{
    return ending == TM_END_UNMOUNTED ? TM_PUBLISH_UNMOUNT : TM_PUBLISH_SIGNAL;
}

bool tm_session_prepare_finish(TmSession *session, TmEnding ending, TmProgress *progress, GError **error)
{
    return !session->publisher ||
           tm_publish(session->publisher, mode_for(ending), progress, NULL, NULL, error);
}

bool tm_session_finish(TmSession *session, TmEnding ending, TmReport *report, GError **error)
{
    const TmStart *start = &session->start;
    g_clear_pointer(&session->autosave, tm_autosave_stop);
    if (!session->publisher)
        return true;
    const char *output = tm_output_path(start->output);
    const char *work = tm_output_workdir(start->output)->path;
    g_autoptr(TmPlan) plan = NULL;
    g_autoptr(GError) cause = NULL;
    bool ok =
        ending == TM_END_DISCARDED
            ? tm_output_settle(start->output, &cause)
            : tm_publish(session->publisher, mode_for(ending), NULL, report, &plan, &cause) &&
                  (plan->withheld || tm_keep_left_out(start->vfs, output, plan, report->left_out, &cause));
    if (!ok)
        return tm_fail(error, cause->code, "%s; the changes wait in %s for the same mount command",
                       cause->message, work);
    if (plan && plan->withheld) {
        *report = tm_report_new();
        tm_append_line(report->left_out, WITHHELD, output, work);
        return true;
    }
    session->finished = true;
    if (ending == TM_END_DISCARDED)
        tm_publisher_recall(session->publisher, report);
    return tm_stage_erase(start->stage, error) ||
           tm_fail_prefix(error, "the output is in order, but its work folder stays: ");
}

bool tm_session_start_autosave(TmSession *session, GError **error)
{
    if (!session->publisher || tm_output_is_folder(session->start.output))
        return true;
    session->autosave = tm_autosave_start(session->start.vfs, session->publisher, error);
    return session->autosave != NULL;
}

void tm_session_hold_autosave(TmSession *session, bool hold)
{
    if (session->autosave)
        tm_autosave_hold(session->autosave, hold);
}

void tm_session_wait_for_publish(TmSession *session)
{
    if (session->publisher)
        tm_publisher_wait(session->publisher);
}

cJSON *tm_session_status(TmSession *session)
{
    return tm_status(&session->start, session->publisher);
}
