#include "publish/transaction.h"

#include "publish/changes.h"

/* To leave nothing of the source is more likely a mistake than a wish. */
static bool choose_types(const TmTransaction *transaction, GError **error)
{
    const TmOutput *output = transaction->output;
    if (output->in_place && !output->force && transaction->plan->items->len == 0 &&
        output->layout->source->tensors->len > 0)
        return tm_fail(error, EPERM, "no tensor would be left of the source; %s",
                       transaction->vfs ? "'unmount --discard' keeps it. To empty it, end the mount with "
                                          "'fusermount3 -u' and resume with --force"
                                        : "add --force if that is meant");
    return tm_casts_apply(transaction->config->casts, transaction->plan, transaction->progress, error);
}

/* An item's shard may not be written again, and the user may not have heard of its loss yet. */
static void inherit_losses(const TmPlan *earlier, TmPlan *plan)
{
    for (guint i = 0; i < plan->items->len; i++) {
        TmItem *item = &g_array_index(plan->items, TmItem, i);
        const TmItem *before = tm_plan_find(earlier, item->name);
        if (before && before->id == item->id && before->dtype == item->dtype)
            item->loss = before->loss;
    }
}

static bool write_plan(TmTransaction *transaction, GError **error)
{
    TmOutput *output = transaction->output;
    TmVfs *vfs = transaction->vfs;
    if (!tm_output_prepare(output, transaction->plan, transaction->progress, error)) {
        if (vfs)
            tm_vfs_check_plan(vfs, transaction->plan);
        return false;
    }
    if (vfs)
        return tm_vfs_install(vfs, output, transaction->plan, transaction->last, transaction->progress,
                              &transaction->installed, error);
    return tm_progress_add(transaction->progress, 0, error) &&
           tm_output_install(output, &transaction->installed, error) && tm_output_settle(output, error);
}

bool tm_transact(TmTransaction *transaction, GError **error)
{
    if (!choose_types(transaction, error))
        return false;
    if (transaction->earlier)
        inherit_losses(transaction->earlier, transaction->plan);
    g_auto(TmChanges) changes = {0};
    if (transaction->has_earlier)
        tm_changes_find(transaction->earlier, transaction->plan, true, &changes);
    if ((transaction->has_earlier && !tm_changes_any(&changes)) || write_plan(transaction, error))
        return true;
    /* It frees the space of the half-written files. If it fails too, the next publish says so. */
    (void)tm_output_settle(transaction->output, NULL);
    return false;
}

bool tm_rehearse(const TmTransaction *transaction, GArray *listing, GError **error)
{
    return choose_types(transaction, error) &&
           tm_output_rehearse(transaction->output, transaction->plan, listing, transaction->progress, error);
}
