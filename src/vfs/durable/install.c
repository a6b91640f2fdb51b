#include "vfs/durable/install.h"

#include "io/lock.h"
#include "stage/sync.h"
#include "vfs/durable/recorder.h"
#include "vfs/durable/whole.h"
#include "vfs/restage.h"

/* The names are the plan's, which stays the published one for as long as they are used. */
static TmAliases aliases_in(const TmVfs *vfs, const TmPlan *plan)
{
    const char **names = g_new0(const char *, vfs->source->tensors->len + 1);
    for (guint i = 0; i < plan->items->len; i++) {
        const TmItem *item = &g_array_index(plan->items, TmItem, i);
        if (tm_checkpoint_shard_of(vfs->source, item->from))
            names[tm_checkpoint_index(vfs->source, item->from)] = item->name;
    }
    bool *metadata = g_new(bool, vfs->source->components->len);
    for (guint i = 0; i < vfs->source->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(vfs->source, i);
        metadata[i] =
            plan->metadata->pdata[i] == component->metadata && g_tree_nnodes(component->disputed) == 0;
    }
    return (TmAliases){names, metadata};
}

/* A file whose origin is not in the new archive, such as a tensor renamed to w.bak, needs a copy. */
static bool stage_orphans(TmVfs *vfs, const TmAliases *aliases, GError **error)
{
    for (TmNode *node = vfs->tree->root; node; node = tm_node_next(vfs->tree, node)) {
        TmContent content = tm_node_content(node);
        if (!content.origin.kind || content.blob || tm_alias_of(vfs, aliases, content.origin))
            continue;
        if (!tm_restage(vfs, node, tm_node_size(vfs->tree, node), error) ||
            !tm_whole_secure(vfs, node->detail->content.blob, error))
            return false;
    }
    return true;
}

/* Makes a journal durable that describes the whole tree and then has `ending`, and switches to it. If
 * `output` is to be installed, that comes between, and decides whether it switches. */
static bool switch_journal(TmVfs *vfs, const TmAliases *aliases, const GString *start, const GString *ending,
                           TmOutput *output, bool *installed, GError **error)
{
    TmStage *stage = vfs->stage;
    g_auto(TmJournal) next = {.fd = -1};
    bool ok = tm_next_begin(stage, start, &next, error) && tm_recorder_tree(vfs, aliases, &next, error) &&
              tm_journal_append(&next, ending, error);
    tm_unlock(vfs);
    ok = ok && tm_journal_sync(&next, error) && tm_sync_folder(stage->work->path, error) &&
         (!output || tm_output_install(output, installed, error)) && tm_next_promote(stage, error);
    tm_lock(vfs);
    if (ok || *installed) {
        tm_journal_close(&stage->journal);
        stage->journal = next;
        next.fd = -1;
    }
    return ok;
}

/* A resume will find only the new source, so it needs the same tree in terms of that. It picks the journal
 * whose base has the output's stamp. */
static bool rebase(TmVfs *vfs, TmOutput *output, const TmPlan *plan, const GString *publish, bool *installed,
                   GError **error)
{
    tm_pause(vfs, true);
    TmAliases aliases = aliases_in(vfs, plan);
    TmBase base = vfs->stage->base;
    base.stamp = base.output_stamp = output->next_stamp;
    g_autoptr(GString) start = tm_record_base(g_string_new(NULL), &base, NULL);
    bool ok = stage_orphans(vfs, &aliases, error) &&
              switch_journal(vfs, &aliases, start, publish, output, installed, error);
    TmAliases unused = *installed ? vfs->aliases : aliases;
    g_free((void *)unused.tensors);
    g_free(unused.metadata);
    if (*installed)
        vfs->aliases = aliases;
    tm_proceed(vfs);
    return ok;
}

static bool announce(TmVfs *vfs, TmOutput *output, const GString *publish, bool *installed, GError **error)
{
    if (!tm_journal_append(&vfs->stage->journal, publish, error) ||
        !tm_stage_sync(vfs->stage, &vfs->lock, error))
        return false;
    tm_unlock(vfs);
    bool ok = tm_output_install(output, installed, error);
    tm_lock(vfs);
    return ok;
}

static GString *record_manifest(const TmOutput *output)
{
    g_auto(GStrv) files = tm_manifest_list(output->manifest);
    return tm_record(g_string_new(NULL), "manifest", files);
}

bool tm_vfs_record_anew(TmVfs *vfs, GError **error)
{
    TM_HOLDING(&vfs->lock);
    g_autoptr(GString) start = tm_record_base(g_string_new(NULL), &vfs->stage->base, vfs->stage->pins);
    g_autoptr(GString) ending = record_manifest(vfs->config.output);
    if (vfs->config.output->published)
        tm_record(ending, "installed", NULL);
    vfs->stage->unsynced = false;
    return switch_journal(vfs, &vfs->aliases, start, ending, NULL, &(bool){false}, error);
}

bool tm_vfs_secure(TmVfs *vfs, const TmPlan *plan, GError **error)
{
    TM_LOCKED(vfs);
    return tm_blobs_secure(vfs->stage, (TmBlob **)plan->versions->pdata, plan->versions->len, &vfs->lock,
                           error) &&
           tm_stage_sync(vfs->stage, &vfs->lock, error);
}

void tm_vfs_check_plan(TmVfs *vfs, const TmPlan *plan)
{
    TM_LOCKED(vfs);
    (void)tm_blobs_check(vfs->stage, (TmBlob **)plan->versions->pdata, plan->versions->len, &vfs->lock, NULL);
}

/* A resume trusts the blobs over the output, so they must be as durable. Only the last publish may leave
 * them unsynced, if the output gets all that the tree holds. */
bool tm_vfs_install(TmVfs *vfs, TmOutput *output, const TmPlan *plan, bool last, TmProgress *progress,
                    bool *installed, GError **error)
{
    TM_LOCKED(vfs);
    TmBlob *const *blobs = (TmBlob **)plan->versions->pdata;
    guint count = plan->versions->len;
    bool synced = !last || plan->left_out->len > 0;
    if (!synced && !tm_blobs_check(vfs->stage, blobs, count, &vfs->lock, error))
        return false;
    synced |= vfs->changes != plan->changes;
    if ((synced && !tm_blobs_secure(vfs->stage, blobs, count, &vfs->lock, error)) ||
        !tm_progress_add(progress, 0, error))
        return false;
    /* The journal learns of the new output before that appears, so a resume knows it for ours. */
    g_autoptr(GString) publish = tm_record_publish(record_manifest(output), output->next_stamp, synced);
    vfs->stage->unsynced |= !synced;
    bool ok = output->in_place ? rebase(vfs, output, plan, publish, installed, error)
                               : announce(vfs, output, publish, installed, error);
    /* Without these records a resume only has to look at the files. */
    g_autoptr(GString) arrival = ok ? tm_record(record_manifest(output), "installed", NULL) : NULL;
    if (arrival)
        (void)tm_journal_append(&vfs->stage->journal, arrival, NULL);
    for (guint i = 0; *installed && i < count; i++)
        if (blobs[i]->state == TM_BLOB_WHOLE)
            blobs[i]->state = TM_BLOB_PUBLISHED;
    return ok;
}
