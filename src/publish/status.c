#include "publish/status.h"

#include "publish/changes.h"
#include "publish/publisher.h"
#include "vfs/plan.h"

static void add_pending(const TmPlan *published, const TmPlan *plan, cJSON *status)
{
    g_auto(TmChanges) changes = {0};
    if (plan)
        tm_changes_find(published, plan, false, &changes);
    cJSON *pending = cJSON_AddObjectToObject(status, "pending");
    cJSON_AddNumberToObject(pending, "added", changes.counts[TM_ADDED]);
    cJSON_AddNumberToObject(pending, "replaced", changes.counts[TM_REPLACED]);
    cJSON_AddNumberToObject(pending, "renamed", changes.counts[TM_RENAMED]);
    cJSON_AddNumberToObject(pending, "removed", changes.counts[TM_REMOVED]);
    cJSON_AddBoolToObject(pending, "metadata", changes.metadata);
    unsigned companions = changes.counts[TM_FILE_WRITTEN] + changes.counts[TM_FILE_REMOVED];
    if (companions)
        cJSON_AddNumberToObject(pending, "companions", companions);
    cJSON_AddItemToObject(status, "left_out", tm_left_out_json(plan));
}

static TmPlan *judge_tree(const TmSession *session, TmMessages misfits)
{
    g_autoptr(GError) error = NULL;
    tm_vfs_pause(session->vfs, tm_output_is_model(session->output));
    TmPlan *plan = tm_vfs_plan(session->vfs, true, &error);
    if (plan) {
        tm_output_misfits(session->output, plan, misfits);
        tm_vfs_release_plan(session->vfs, plan);
    } else {
        tm_log_failure(session->log, NULL, error);
    }
    tm_vfs_proceed(session->vfs);
    return plan;
}

cJSON *tm_session_status(TmSession *session)
{
    g_auto(TmMessages) misfits = tm_messages_new();
    /* Comparing tied weights would fetch them both at every look. */
    misfits.hasty = tm_checkpoint_is_remote(session->source);
    if (session->fit)
        tm_fit_source(session->fit, misfits.hasty, misfits.made);
    g_autoptr(TmPlan) plan = session->output ? judge_tree(session, misfits) : NULL;
    g_autoptr(TmPlan) published = plan ? tm_published_plan(session) : NULL;

    cJSON *status = cJSON_CreateObject();
    cJSON *sources = cJSON_AddArrayToObject(status, "sources");
    for (char **source = session->config->sources; *source; source++) {
        g_autofree char *shown = tm_source_shown(*source);
        cJSON_AddItemToArray(sources, tm_json_valid(shown));
    }
    cJSON_AddItemToObject(status, "output", tm_json_valid(session->output ? session->output->path : NULL));
    cJSON_AddItemToObject(status, "work_folder",
                          tm_json_valid(session->output ? session->output->work.path : NULL));
    cJSON_AddNumberToObject(status, "tensors", plan ? plan->items->len : session->source->tensors->len);
    cJSON_AddNumberToObject(status, "open_for_writing", tm_vfs_activity(session->vfs).writers);
    cJSON_AddBoolToObject(status, "publishing", session->busy);
    cJSON_AddBoolToObject(status, "resumed", session->resumed);
    add_pending(published, plan, status);
    cJSON *list = cJSON_AddArrayToObject(status, "misfits");
    for (guint i = 0; i < misfits.made->len; i++)
        cJSON_AddItemToArray(list, tm_json_valid(misfits.made->pdata[i]));
    cJSON *messages = cJSON_AddArrayToObject(status, "messages");
    g_auto(GStrv) recent = tm_log_recent(session->log);
    for (char **message = recent; *message; message++)
        cJSON_AddItemToArray(messages, tm_json_valid(*message));
    return status;
}
