#include "publish/publisher.h"

#include "publish/changes.h"
#include "publish/rebase.h"
#include "stage/blob.h"
#include "stage/record.h"
#include "vfs/content.h"

TmPlan *tm_published_plan(TmVfs *vfs)
{
    if (!vfs->published) {
        vfs->published = tm_plan_of_source(vfs);
        vfs->reported = tm_plan_ref(vfs->published);
    }
    return vfs->published;
}

/* Over an archive that was there before, only additions are saved unasked. */
static bool may_autosave(TmVfs *vfs, const TmPlan *plan)
{
    g_auto(TmChanges) changes = {0};
    tm_changes_find(tm_published_plan(vfs), plan, false, &changes);
    return tm_changes_any(&changes) &&
           (!vfs->base.existed || (vfs->in_sync && !tm_changes_beyond_adding(&changes)));
}

/* Leaves *plan NULL if there is to be no publish. */
static bool take_snapshot(TmVfs *vfs, TmPublishMode mode, TmPlan **plan, GError **error)
{
    TM_LOCKED(vfs);
    tm_close_gate(vfs);
    tm_published_plan(vfs);
    *plan = tm_plan_of_tree(vfs, error);
    bool ok = *plan != NULL;
    if (ok && mode == TM_PUBLISH_AUTOSAVE && !may_autosave(vfs, *plan))
        g_clear_pointer(plan, tm_plan_unref);
    if (*plan) {
        tm_plan_seal(*plan);
        tm_removed_forget(vfs, mode == TM_PUBLISH_AUTOSAVE);
        vfs->publishing = true;
    }
    tm_open_gate(vfs);
    return ok;
}

static bool needs_writing(const TmVfs *vfs, const TmPlan *plan, bool *needed, GError **error)
{
    uint64_t stamp = 0;
    if (!tm_output_stamp(vfs->output, &stamp, error))
        return false;
    bool meddled = stamp != vfs->base.output_stamp;
    g_auto(TmChanges) changes = {0};
    tm_changes_find(vfs->published, plan, true, &changes);
    /* If what we published has been deleted or altered, the staged files are its only copy. */
    *needed = !vfs->in_sync || tm_changes_any(&changes) || (meddled && vfs->has_published);
    if (!*needed || !meddled || !stamp || vfs->config->force)
        return true;
    return vfs->has_published ? tm_output_check_owned(vfs->output, error)
                              : tm_fail(error, EEXIST, TM_OUTPUT_MEDDLED, "it");
}

/* The journal learns of the new output before that appears, so a resume knows it for ours. */
static bool install(TmVfs *vfs, uint64_t stamp, bool synced, bool *installed, GError **error)
{
    if (!tm_record_publish(&vfs->journal, stamp, synced, error))
        return false;
    vfs->unsynced |= !synced;
    if (!tm_record_sync(vfs, error))
        return false;
    tm_unlock(vfs);
    bool ok = tm_output_install(vfs->output, installed, error);
    tm_lock(vfs);
    return ok;
}

static bool write_plan(TmVfs *vfs, TmPlan *plan, bool last, TmProgress *progress, GError **error)
{
    uint64_t stamp = 0;
    if (!tm_output_prepare(vfs->output, plan->items, plan->metadata, progress, &stamp, error))
        return false;

    TM_LOCKED(vfs);
    /* A resume trusts the blobs over the output, so they must be as durable. */
    bool synced = !last || plan->left_out->len > 0 || vfs->changes != plan->changes;
    if ((synced && !tm_blobs_sync(vfs, (TmBlob **)plan->blobs->pdata, plan->blobs->len, error)) ||
        !tm_progress_add(progress, 0, error))
        return false;
    bool installed = false;
    bool ok = vfs->base.kind == TM_BASE_OUTPUT ? tm_rebase(vfs, plan, stamp, synced, &installed, error)
                                               : install(vfs, stamp, synced, &installed, error);
    if (installed) {
        tm_plan_unref(vfs->published);
        vfs->published = tm_plan_ref(plan);
        vfs->base.output_stamp = stamp;
        vfs->has_published = true;
        /* After a failed sync only writing it all again makes sure. */
        vfs->in_sync = ok;
        tm_unlock(vfs);
        tm_output_own(vfs->output);
        tm_lock(vfs);
    }
    return ok;
}

static bool publish_plan(TmVfs *vfs, TmPlan *plan, bool last, TmProgress *progress, GError **error)
{
    for (guint i = 0; i < plan->items->len; i++) {
        TmItem *item = &g_array_index(plan->items, TmItem, i);
        if (!tm_item_choose_type(item, &vfs->config->cast, progress, error))
            return false;
        /* Its shard may not be written again, and the user may not have heard yet. */
        const TmItem *before = tm_plan_find(vfs->published, item->name);
        if (before && before->id == item->id && before->dtype == item->dtype)
            item->overflows = before->overflows;
    }
    bool needed = false;
    if (!tm_output_settle(vfs->output, error) || !needs_writing(vfs, plan, &needed, error))
        return false;
    if (!needed || write_plan(vfs, plan, last, progress, error))
        return true;
    /* It frees the space of the half-written archive. If it fails too, the next publish says so. */
    (void)tm_output_settle(vfs->output, NULL);
    return false;
}

static void conclude(TmVfs *vfs, TmPlan *plan, TmReport *report)
{
    TM_LOCKED(vfs);
    vfs->publishing = false;
    tm_plan_release(vfs, plan);
    for (TmNode *node = tm_node_get(vfs, TM_ROOT); node; node = tm_node_next(node))
        tm_content_drop_spare(vfs, node);
    if (!report)
        return;
    g_auto(TmChanges) changes = {0};
    tm_changes_find(vfs->reported, vfs->published, true, &changes);
    tm_changes_report(&changes, tm_output_path(vfs->output), vfs->reported != vfs->published, plan, report);
    tm_plan_unref(vfs->reported);
    vfs->reported = tm_plan_ref(vfs->published);
}

bool tm_publish(TmVfs *vfs, TmPublishMode mode, TmProgress *progress, TmReport *report, TmPlan **result,
                GError **error)
{
    if (!vfs->output)
        return tm_fail(error, EROFS, "the mount is read-only; mount with --output to save changes");
    TmProgress silent = {0};
    g_autoptr(TmPlan) plan = NULL;
    pthread_mutex_lock(&vfs->publish_lock);
    bool ok = take_snapshot(vfs, mode, &plan, error);
    if (plan) {
        ok = publish_plan(vfs, plan, mode == TM_PUBLISH_LAST, progress ? progress : &silent, error);
        conclude(vfs, plan, ok ? report : NULL);
    }
    pthread_mutex_unlock(&vfs->publish_lock);
    if (result)
        *result = g_steal_pointer(&plan);
    return ok || tm_fail_prefix(error, "cannot publish %s: ", tm_output_path(vfs->output));
}

bool tm_vfs_commit(TmVfs *vfs, TmProgress *progress, TmReport *report, GError **error)
{
    return tm_publish(vfs, TM_PUBLISH_COMMIT, progress, report, NULL, error);
}

bool tm_vfs_prepare_finish(TmVfs *vfs, TmProgress *progress, GError **error)
{
    return !vfs->output || tm_publish(vfs, TM_PUBLISH_LAST, progress, NULL, NULL, error);
}

void tm_vfs_wait_for_publish(TmVfs *vfs)
{
    pthread_mutex_lock(&vfs->publish_lock);
    pthread_mutex_unlock(&vfs->publish_lock);
}
