#include "publish/publisher.h"

#include "format/text.h"
#include "publish/changes.h"
#include "publish/in_place.h"
#include "stage/sync.h"
#include "vfs/content.h"
#include "vfs/durable/install.h"

struct TmPublisher {
    const TmConfig *config;
    TmVfs *vfs;
    TmOutput *output;
    pthread_mutex_t lock;

    /* Changed under both locks. */
    TmBase base;
    TmPlan *published; /* NULL: the source */
    TmPlan *reported;  /* likewise, as of the last report */
    bool in_sync;      /* the output holds `published` */
    bool has_published;
    bool publishing;
};

/* In place, nothing is written until something changes, unless the options ask for it. */
static bool starts_in_sync(const TmConfig *config, const TmCheckpoint *source, const TmOutput *output,
                           const TmBase *base)
{
    if (base->kind != TM_BASE_OUTPUT || config->layout.max_shard_size)
        return false;
    /* A config may have to follow though no tensor changes. */
    if (tm_output_is_folder(output))
        return !tm_casts_convert(config->casts);
    for (guint i = 0; config->casts && i < source->tensors->len; i++)
        if (tm_casts_change(config->casts, tm_checkpoint_tensor(source, i)->name,
                            tm_checkpoint_tensor(source, i)->dtype))
            return false;
    return true;
}

TmPublisher *tm_publisher_new(const TmConfig *config, TmVfs *vfs, TmOutput *output, const TmBase *base,
                              bool published)
{
    TmPublisher *publisher = g_new(TmPublisher, 1);
    *publisher = (TmPublisher){
        .config = config,
        .vfs = vfs,
        .output = output,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .base = *base,
        .in_sync = starts_in_sync(config, vfs->source, output, base),
        .has_published = published,
    };
    return publisher;
}

void tm_publisher_free(TmPublisher *publisher)
{
    g_clear_pointer(&publisher->published, tm_plan_unref);
    g_clear_pointer(&publisher->reported, tm_plan_unref);
    g_free(publisher);
}

bool tm_publisher_busy(const TmPublisher *publisher)
{
    return publisher->publishing;
}

bool tm_publisher_has_published(const TmPublisher *publisher)
{
    return publisher->has_published;
}

TmPlan *tm_published_plan(TmPublisher *publisher)
{
    TmVfs *vfs = publisher->vfs;
    if (!publisher->published) {
        tm_unlock(vfs);
        g_autoptr(TmPlan) plan = tm_plan_of_source(vfs);
        tm_lock(vfs);
        if (!publisher->published) {
            publisher->published = tm_plan_ref(plan);
            publisher->reported = tm_plan_ref(plan);
        }
    }
    return publisher->published;
}

/* Whether each companion that was written since the last publish has a name that is free in the output. */
static bool companions_are_new(const TmPublisher *publisher, const TmPlan *plan)
{
    for (guint i = 0; i < plan->contents.files->len; i++) {
        const TmWrittenFile *file = &g_array_index(plan->contents.files, TmWrittenFile, i);
        const TmWrittenFile *before = tm_contents_file(&publisher->published->contents, file->path);
        if (!(before && before->id == file->id) && !tm_output_lacks(publisher->output, file->path))
            return false;
    }
    return true;
}

/* Whether publishing it would replace something that existed before the mount. */
static bool would_replace(TmPublisher *publisher, const TmPlan *plan, bool *changed)
{
    g_auto(TmChanges) changes = {0};
    tm_unlock(publisher->vfs);
    tm_changes_find(&publisher->published->contents, &plan->contents, false, &changes);
    bool adds = !tm_changes_beyond_adding(&changes) && companions_are_new(publisher, plan);
    tm_lock(publisher->vfs);
    *changed = tm_changes_any(&changes);
    /* A source that drew a warning may hold more than we show of it, and so more than we would write. */
    bool drops = *changed && !publisher->has_published && publisher->vfs->source->warnings->len > 0;
    return publisher->base.existed && (!publisher->in_sync || !adds || drops);
}

/* Leaves *plan NULL if there is to be no publish. */
static bool take_snapshot(TmPublisher *publisher, TmPublishMode mode, TmPlan **plan, GError **error)
{
    TmVfs *vfs = publisher->vfs;
    TM_REAPING(vfs);
    TM_LOCKED(vfs);
    tm_published_plan(publisher);
    tm_gate_close(vfs->gate);
    *plan = tm_plan_of_tree(vfs, mode == TM_PUBLISH_COMMIT || mode == TM_PUBLISH_FSYNC, error);
    bool ok = *plan != NULL;
    bool changed = false;
    if (ok && mode != TM_PUBLISH_COMMIT && mode != TM_PUBLISH_UNMOUNT)
        (*plan)->withheld = would_replace(publisher, *plan, &changed);
    if (ok && mode == TM_PUBLISH_AUTOSAVE && (!changed || (*plan)->withheld))
        g_clear_pointer(plan, tm_plan_unref);
    if (*plan) {
        ok = tm_plan_seal(vfs, *plan, error);
        if (!(*plan)->withheld)
            tm_removed_forget(vfs->removed, mode == TM_PUBLISH_AUTOSAVE);
        publisher->publishing = true;
    }
    tm_gate_open(vfs->gate);
    return ok;
}

static bool needs_writing(const TmPublisher *publisher, const TmPlan *plan, bool *needed, GError **error)
{
    uint64_t stamp = 0;
    if (!tm_output_stamp(publisher->output, &stamp, error))
        return false;
    bool meddled = stamp != publisher->base.output_stamp;
    g_auto(TmChanges) changes = {0};
    tm_changes_find(&publisher->published->contents, &plan->contents, true, &changes);
    /* If what we published has been deleted or altered, the staged files are its only copy. */
    *needed = !publisher->in_sync || tm_changes_any(&changes) || (meddled && publisher->has_published);
    return true;
}

/* The journal learns of the new output before that appears, so a resume knows it for ours. */
static bool install(TmPublisher *publisher, uint64_t stamp, bool synced, bool *installed, GError **error)
{
    TmVfs *vfs = publisher->vfs;
    g_auto(GStrv) claims = tm_claims_list(tm_output_claims(publisher->output));
    if (!tm_stage_record_publish(vfs->stage, claims, stamp, synced, error) ||
        !tm_stage_sync(vfs->stage, &vfs->lock, error))
        return false;
    tm_unlock(vfs);
    bool ok = tm_output_install(publisher->output, installed, error);
    tm_lock(vfs);
    return ok;
}

/* A resume trusts the blobs over the output, so they must be as durable. Only the last publish may leave
 * them unsynced, if the output gets all that the tree holds. */
static bool secure_blobs(TmVfs *vfs, const TmPlan *plan, bool last, bool *synced, GError **error)
{
    TmBlob *const *blobs = (TmBlob **)plan->blobs->pdata;
    guint count = plan->blobs->len;
    *synced = !last || plan->left_out->len > 0;
    if (!*synced && !tm_blobs_check(vfs->stage, blobs, count, &vfs->lock, error))
        return false;
    *synced |= tm_gate_changes(vfs->gate) != plan->changes;
    if (*synced && !tm_blobs_sync(vfs->stage, blobs, count, &vfs->lock, error))
        return false;
    if (*synced)
        tm_blobs_promise(vfs->stage, blobs, count, TM_BLOB_DURABLE);
    return true;
}

static bool write_plan(TmPublisher *publisher, TmPlan *plan, bool last, TmProgress *progress, GError **error)
{
    uint64_t stamp = 0;
    bool prepared =
        tm_output_prepare(publisher->output, &plan->contents, plan->notes, progress, &stamp, error);

    TmVfs *vfs = publisher->vfs;
    TM_LOCKED(vfs);
    TmBlob *const *blobs = (TmBlob **)plan->blobs->pdata;
    guint count = plan->blobs->len;
    /* If the cause is a blob that the disk has lost, the next publish leaves that out. */
    if (!prepared)
        (void)tm_blobs_check(vfs->stage, blobs, count, &vfs->lock, NULL);
    bool synced = false;
    if (!prepared || !secure_blobs(vfs, plan, last, &synced, error) || !tm_progress_add(progress, 0, error))
        return false;
    bool installed = false;
    bool ok = publisher->base.kind == TM_BASE_OUTPUT
                  ? tm_rebase(vfs, publisher->output, publisher->base, plan, stamp, synced, &installed, error)
                  : install(publisher, stamp, synced, &installed, error);
    if (installed) {
        tm_blobs_promise(vfs->stage, blobs, count, TM_BLOB_PUBLISHED);
        tm_plan_unref(publisher->published);
        publisher->published = tm_plan_ref(plan);
        publisher->base.output_stamp = stamp;
        if (publisher->base.kind == TM_BASE_OUTPUT)
            publisher->base.stamp = stamp;
        publisher->has_published = true;
        /* After a failed sync only writing it all again makes sure. */
        publisher->in_sync = ok;
    }
    return ok;
}

static bool publish_plan(TmPublisher *publisher, TmPlan *plan, bool last, TmProgress *progress,
                         GError **error)
{
    if (publisher->base.kind == TM_BASE_OUTPUT &&
        !tm_in_place_check_result(publisher->config, publisher->vfs->source, &plan->contents, true, error))
        return false;
    if (!tm_casts_apply(publisher->config->casts, &plan->contents, progress, error))
        return false;
    for (guint i = 0; i < plan->contents.items->len; i++) {
        TmItem *item = &g_array_index(plan->contents.items, TmItem, i);
        /* Its shard may not be written again, and the user may not have heard yet. */
        const TmItem *before = tm_contents_find(&publisher->published->contents, item->name);
        if (before && before->id == item->id && before->dtype == item->dtype)
            item->loss = before->loss;
    }
    bool needed = false;
    if (!tm_output_settle(publisher->output, error) || !needs_writing(publisher, plan, &needed, error))
        return false;
    if (!needed || write_plan(publisher, plan, last, progress, error))
        return true;
    /* It frees the space of the half-written archive. If it fails too, the next publish says so. */
    (void)tm_output_settle(publisher->output, NULL);
    return false;
}

static bool withhold(TmVfs *vfs, const TmPlan *plan, GError **error)
{
    TM_LOCKED(vfs);
    return secure_blobs(vfs, plan, false, &(bool){false}, error) &&
           tm_stage_sync(vfs->stage, &vfs->lock, error);
}

static void summarise(TmPublisher *publisher, const TmPlan *plan, TmReport *report)
{
    TmPlan *published = publisher->published;
    tm_unlock(publisher->vfs);
    g_auto(TmChanges) changes = {0};
    tm_changes_find(&publisher->reported->contents, &published->contents, true, &changes);
    tm_changes_report(&changes, tm_output_path(publisher->output),
                      publisher->reported != published ? published : NULL, plan, report);
    tm_layout_missing(tm_output_layout(publisher->output), &plan->contents, report->left_out);
    g_auto(TmMessages) misfits = tm_messages_new();
    tm_output_misfits(publisher->output, &plan->contents, true, misfits);
    tm_messages_tell(misfits, report->left_out, report->warnings);
    tm_lock(publisher->vfs);
    tm_plan_unref(publisher->reported);
    publisher->reported = tm_plan_ref(published);
}

static void conclude(TmPublisher *publisher, TmPlan *plan, TmReport *report)
{
    TmVfs *vfs = publisher->vfs;
    TM_REAPING(vfs);
    TM_LOCKED(vfs);
    publisher->publishing = false;
    for (guint i = 0; !report && i < plan->open_ended->len; i++)
        tm_log(vfs->log, "%s: taken as it is, though still open for writing",
               (char *)plan->open_ended->pdata[i]);
    if (report)
        summarise(publisher, plan, report);
    tm_plan_release(plan);
    for (TmNode *node = tm_node_get(vfs->tree, TM_ROOT); node; node = tm_node_next(vfs->tree, node))
        tm_content_drop_spares(vfs, node);
}

bool tm_publish(TmPublisher *publisher, TmPublishMode mode, TmProgress *progress, TmReport *report,
                TmPlan **result, GError **error)
{
    TmProgress silent = {0};
    g_autoptr(TmPlan) plan = NULL;
    pthread_mutex_lock(&publisher->lock);
    bool ok = take_snapshot(publisher, mode, &plan, error);
    if (plan) {
        bool last = mode == TM_PUBLISH_UNMOUNT || mode == TM_PUBLISH_SIGNAL;
        ok = ok &&
             (plan->withheld ? withhold(publisher->vfs, plan, error)
                             : publish_plan(publisher, plan, last, progress ? progress : &silent, error));
        conclude(publisher, plan, ok && !plan->withheld ? report : NULL);
    }
    pthread_mutex_unlock(&publisher->lock);
    if (result)
        *result = g_steal_pointer(&plan);
    return ok || tm_fail_prefix(error, "cannot publish %s: ", tm_output_path(publisher->output));
}

void tm_publisher_recall(TmPublisher *publisher, TmReport *report)
{
    if (!publisher->has_published)
        return;
    *report = tm_report_new();
    tm_append_line(report->summary,
                   "discarded what was unpublished; %s keeps what autosave or a commit had already published",
                   tm_output_path(publisher->output));
    if (!publisher->published)
        return;
    g_autoptr(TmPlan) source = tm_plan_of_source(publisher->vfs);
    g_auto(TmChanges) changes = {0};
    tm_changes_find(&source->contents, &publisher->published->contents, true, &changes);
    for (TmChangeKind kind = TM_ADDED; kind < TM_CHANGE_KINDS; kind++)
        tm_changes_line(&changes, kind, report->summary);
}

void tm_publisher_wait(TmPublisher *publisher)
{
    pthread_mutex_lock(&publisher->lock);
    pthread_mutex_unlock(&publisher->lock);
}
