/* What `status` shows. docs/commands.md lists the fields. */
#include "publish/changes.h"
#include "publish/publisher.h"

static cJSON *text(const char *value)
{
    if (!value)
        return cJSON_CreateNull();
    g_autofree char *valid = g_utf8_make_valid(value, -1);
    return cJSON_CreateString(valid);
}

static void add_pending(TmVfs *vfs, const TmPlan *plan, cJSON *status)
{
    g_auto(TmChanges) changes = {0};
    if (plan)
        tm_changes_find(tm_published_plan(vfs), plan, false, &changes);
    cJSON *pending = cJSON_AddObjectToObject(status, "pending");
    cJSON_AddNumberToObject(pending, "added", changes.counts[TM_ADDED]);
    cJSON_AddNumberToObject(pending, "replaced", changes.counts[TM_REPLACED]);
    cJSON_AddNumberToObject(pending, "renamed", changes.counts[TM_RENAMED]);
    cJSON_AddNumberToObject(pending, "removed", changes.counts[TM_REMOVED]);
    cJSON_AddBoolToObject(pending, "metadata", changes.metadata);

    cJSON *left_out = cJSON_AddArrayToObject(status, "left_out");
    for (guint i = 0; plan && i < plan->left_out->len; i++) {
        const TmLeftOut *entry = &g_array_index(plan->left_out, TmLeftOut, i);
        cJSON *file = cJSON_CreateObject();
        cJSON_AddItemToObject(file, "path", text(entry->path));
        cJSON_AddItemToObject(file, "reason", text(entry->reason));
        cJSON_AddItemToArray(left_out, file);
    }
}

cJSON *tm_vfs_status(TmVfs *vfs)
{
    TM_LOCKED(vfs);
    g_autoptr(GError) error = NULL;
    g_autoptr(TmPlan) plan = vfs->output ? tm_plan_of_tree(vfs, &error) : NULL;
    if (error)
        tm_log_failure(vfs, NULL, error);

    cJSON *status = cJSON_CreateObject();
    cJSON *sources = cJSON_AddArrayToObject(status, "sources");
    for (char **source = vfs->config->sources; *source; source++)
        cJSON_AddItemToArray(sources, text(*source));
    cJSON_AddItemToObject(status, "output", text(vfs->output ? tm_output_path(vfs->output) : NULL));
    cJSON_AddItemToObject(status, "work_folder",
                          text(vfs->output ? tm_output_workdir(vfs->output)->path : NULL));
    cJSON_AddNumberToObject(status, "tensors", plan ? plan->items->len : vfs->source->tensors->len);
    cJSON_AddNumberToObject(status, "open_for_writing", vfs->writers);
    cJSON_AddBoolToObject(status, "publishing", vfs->publishing);
    cJSON_AddBoolToObject(status, "resumed", vfs->resumed);
    add_pending(vfs, plan, status);
    cJSON *messages = cJSON_AddArrayToObject(status, "messages");
    for (const GList *message = vfs->messages.head; message; message = message->next)
        cJSON_AddItemToArray(messages, text(message->data));
    return status;
}
