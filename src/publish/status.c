#include "publish/status.h"

#include "publish/changes.h"
#include "vfs/core.h"

static cJSON *text(const char *value)
{
    if (!value)
        return cJSON_CreateNull();
    g_autofree char *valid = g_utf8_make_valid(value, -1);
    return cJSON_CreateString(valid);
}

static void add_pending(const TmPlan *published, const TmPlan *plan, cJSON *status)
{
    g_auto(TmChanges) changes = {0};
    if (plan)
        tm_changes_find(&published->contents, &plan->contents, false, &changes);
    cJSON *pending = cJSON_AddObjectToObject(status, "pending");
    cJSON_AddNumberToObject(pending, "added", changes.counts[TM_ADDED]);
    cJSON_AddNumberToObject(pending, "replaced", changes.counts[TM_REPLACED]);
    cJSON_AddNumberToObject(pending, "renamed", changes.counts[TM_RENAMED]);
    cJSON_AddNumberToObject(pending, "removed", changes.counts[TM_REMOVED]);
    cJSON_AddBoolToObject(pending, "metadata", changes.metadata);
    unsigned companions =
        changes.counts[TM_FILE_WRITTEN] + changes.counts[TM_FILE_REMOVED] + changes.counts[TM_FILE_WITHDRAWN];
    if (companions)
        cJSON_AddNumberToObject(pending, "companions", companions);

    cJSON *left_out = cJSON_AddArrayToObject(status, "left_out");
    for (guint i = 0; plan && i < plan->left_out->len; i++) {
        const TmLeftOut *entry = &g_array_index(plan->left_out, TmLeftOut, i);
        cJSON *file = cJSON_CreateObject();
        cJSON_AddItemToObject(file, "path", text(entry->path));
        cJSON_AddItemToObject(file, "reason", text(entry->reason));
        cJSON_AddItemToArray(left_out, file);
    }
}

/* The files that it judges must not change meanwhile. */
static TmPlan *judge_tree(const TmStart *start, TmPublisher *publisher, TmMessages misfits, GError **error)
{
    TmVfs *vfs = start->vfs;
    if (!tm_output_is_model(start->output))
        return tm_plan_of_tree(vfs, true, error);
    tm_gate_close(vfs->gate);
    TmPlan *plan = tm_plan_of_tree(vfs, true, error);
    if (plan) {
        bool published = tm_publisher_has_published(publisher);
        for (guint i = 0; i < plan->blobs->len; i++)
            tm_blob_ref(plan->blobs->pdata[i]);
        tm_unlock(vfs);
        tm_output_misfits(start->output, &plan->contents, published, misfits);
        tm_lock(vfs);
        for (guint i = 0; i < plan->blobs->len; i++)
            tm_blob_unref(plan->blobs->pdata[i]);
    }
    tm_gate_open(vfs->gate);
    return plan;
}

cJSON *tm_status(const TmStart *start, TmPublisher *publisher)
{
    TmVfs *vfs = start->vfs;
    g_autoptr(GError) error = NULL;
    g_auto(TmMessages) misfits = tm_messages_new();
    if (start->fit)
        tm_fit_source(start->fit, misfits.made);
    tm_lock(vfs);
    g_autoptr(TmPlan) plan = publisher ? judge_tree(start, publisher, misfits, &error) : NULL;
    g_autoptr(TmPlan) published = publisher ? tm_plan_ref(tm_published_plan(publisher)) : NULL;
    unsigned writers = tm_handles_writers(vfs->handles);
    bool publishing = publisher && tm_publisher_busy(publisher);
    tm_unlock(vfs);
    if (error)
        tm_log_failure(vfs->log, NULL, error);

    cJSON *status = cJSON_CreateObject();
    cJSON *sources = cJSON_AddArrayToObject(status, "sources");
    for (char **source = start->config->sources; *source; source++)
        cJSON_AddItemToArray(sources, text(*source));
    cJSON_AddItemToObject(status, "output", text(start->output ? tm_output_path(start->output) : NULL));
    cJSON_AddItemToObject(status, "work_folder",
                          text(start->output ? tm_output_workdir(start->output)->path : NULL));
    cJSON_AddNumberToObject(status, "tensors", plan ? plan->contents.items->len : vfs->source->tensors->len);
    cJSON_AddNumberToObject(status, "open_for_writing", writers);
    cJSON_AddBoolToObject(status, "publishing", publishing);
    cJSON_AddBoolToObject(status, "resumed", start->resumed);
    add_pending(published, plan, status);
    cJSON *list = cJSON_AddArrayToObject(status, "misfits");
    for (guint i = 0; i < misfits.made->len; i++)
        cJSON_AddItemToArray(list, text(misfits.made->pdata[i]));
    cJSON *messages = cJSON_AddArrayToObject(status, "messages");
    g_auto(GStrv) recent = tm_log_recent(start->log);
    for (char **message = recent; *message; message++)
        cJSON_AddItemToArray(messages, text(*message));
    return status;
}
