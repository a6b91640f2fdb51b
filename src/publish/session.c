#include "publish/session.h"

#include "format/text.h"
#include "publish/migrate/exchange.h"
#include "publish/migrate/migrate.h"
#include "publish/start.h"
#include "source/quantized/dequantize.h"
#include "vfs/durable/left_out.h"

#define WITHHELD \
    "not published, as only a commit or an unmount replaces what %s held; the changes wait in %s for one, " \
    "or for the same mount command"
#define WAITING "%s; the changes wait in %s for the same mount command"

static bool open_output(TmSession *session, GError **error)
{
    const TmConfig *config = session->config;
    if (!tm_recover(config->output, error) ||
        !(session->output = tm_output_open(config->output, config->layout, config->force, error)))
        return false;
    session->output->sums = true;
    session->stage = tm_stage_new(&session->output->work, session->output->path);
    return tm_migrate(session, error);
}

TmSession *tm_session_new(const TmConfig *config, TmLogSink *say, void *data, GError **error)
{
    g_autoptr(TmSession) session = g_new(TmSession, 1);
    *session = (TmSession){config, tm_log_new(say, data), .publishing = PTHREAD_MUTEX_INITIALIZER,
                           .lock = PTHREAD_MUTEX_INITIALIZER};
    if ((config->output && !open_output(session, error)) || (!session->vfs && !tm_start(session, error)))
        return NULL;
    g_auto(GStrv) warnings = tm_checkpoint_warnings(session->source);
    for (char **warning = warnings; *warning; warning++)
        tm_log(session->log, "warning: %s", *warning);
    if (!config->opening.dequantize && tm_looks_quantized(session->source))
        tm_log(session->log,
               "note: the weights are quantized; --dequantize shows the numbers that they stand for");
    return g_steal_pointer(&session);
}

void tm_session_free(TmSession *session)
{
    g_clear_pointer(&session->autosave, tm_autosave_stop);
    /* An untouched work folder would do no harm, so an error is of no interest. */
    if (session->fresh && tm_vfs_changes(session->vfs) == 0 && !session->output->published)
        (void)(tm_output_settle(session->output, NULL) && tm_stage_erase(session->stage, NULL));
    g_clear_pointer(&session->published, tm_plan_unref);
    g_clear_pointer(&session->reported, tm_plan_unref);
    g_clear_pointer(&session->vfs, tm_vfs_free);
    g_clear_pointer(&session->stage, tm_stage_free);
    g_clear_pointer(&session->output, tm_output_free);
    g_clear_pointer(&session->fit, tm_fit_free);
    g_clear_pointer(&session->source, tm_checkpoint_free);
    tm_log_free(session->log);
    g_free(session);
}

bool tm_session_sync(TmSession *session, GError **error)
{
    g_auto(TmPublish) publish = {.mode = TM_PUBLISH_FSYNC};
    if (!tm_publish(session, &publish, error))
        return false;
    if (publish.withheld)
        tm_log(session->log, "fsync: " WITHHELD, session->output->path, session->output->work.path);
    for (guint i = 0; i < publish.plan->left_out->len; i++) {
        const TmLeftOut *entry = &g_array_index(publish.plan->left_out, TmLeftOut, i);
        if (!entry->scratch)
            return tm_fail(error, EIO, "fsync: left out %s: %s", entry->path, entry->reason);
    }
    return true;
}

static bool erase(TmSession *session, GError **error)
{
    session->fresh = false;
    return tm_stage_erase(session->stage, error) ||
           tm_fail_prefix(error, "the output is in order, but its work folder stays: ");
}

static bool discard(TmSession *session, bool all, TmReport *report, GError **error)
{
    TmOutput *output = session->output;
    if (session->resumed && !all) {
        *report = tm_report_new();
        tm_append_line(report->warnings,
                       "nothing was published; as they include earlier work, the changes wait in %s",
                       output->work.path);
        return true;
    }
    g_autoptr(GError) cause = NULL;
    if (!tm_output_settle(output, &cause))
        return tm_fail(error, cause->code, WAITING, cause->message, output->work.path);
    tm_published_recall(session, report);
    return erase(session, error);
}

bool tm_session_finish(TmSession *session, TmPublishMode ending, TmProgress *progress, TmReport *report,
                       GError **error)
{
    TmOutput *output = session->output;
    g_clear_pointer(&session->autosave, tm_autosave_stop);
    if (!output || ending == TM_PUBLISH_ABANDON || ending == TM_PUBLISH_NOTHING)
        return !output || discard(session, ending == TM_PUBLISH_NOTHING, report, error);
    g_auto(TmPublish) publish = {ending, progress, .report = report};
    g_autoptr(GError) cause = NULL;
    bool ok =
        tm_publish(session, &publish, &cause) &&
        (publish.withheld || tm_vfs_keep_left_out(session->vfs, publish.plan, report->left_out, &cause));
    if (!ok)
        return tm_fail(error, cause->code, WAITING, cause->message, output->work.path);
    if (!publish.withheld)
        return erase(session, error);
    *report = tm_report_new();
    tm_append_line(report->left_out, WITHHELD, output->path, output->work.path);
    return true;
}

/* Each save would fetch all of a remote source again. */
bool tm_session_start_autosave(TmSession *session, GError **error)
{
    return !session->output || session->output->is_folder || tm_checkpoint_is_remote(session->source) ||
           (session->autosave = tm_autosave_start(session, error));
}

void tm_session_wait(TmSession *session)
{
    pthread_mutex_lock(&session->publishing);
    pthread_mutex_unlock(&session->publishing);
}
