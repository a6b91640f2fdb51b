#include "vfs/durable/install.h"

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
    for (TmNode *node = tm_node_get(vfs->tree, TM_ROOT); node; node = tm_node_next(vfs->tree, node)) {
        TmContent content = tm_node_content(node);
        if (!content.origin.kind || content.blob || tm_alias_of(vfs, aliases, content.origin))
            continue;
        if (!tm_restage(vfs, node, tm_node_size(vfs->tree, node), error) ||
            !tm_whole_secure(vfs, node->detail->content.blob, error))
            return false;
    }
    return true;
}

/* A resume will find only the new source. So the next journal, which describes the same tree in terms of
 * that, is made durable first. A resume picks the one whose base has the output's stamp. */
static bool rebase(TmVfs *vfs, TmOutput *output, const TmPlan *plan, bool synced, bool *installed,
                   GError **error)
{
    tm_pause(vfs, true);
    TmAliases aliases = aliases_in(vfs, plan);
    TmBase base = vfs->stage->base;
    base.stamp = base.output_stamp = output->next_stamp;
    g_auto(TmJournal) next = {.fd = -1};
    g_autoptr(GString) publish = tm_record_publish(g_string_new(NULL), base.stamp, synced);
    g_auto(GStrv) manifest = tm_manifest_list(output->manifest);
    bool ok = stage_orphans(vfs, &aliases, error) &&
              tm_next_begin(vfs->stage, &base, manifest, &next, error) &&
              tm_recorder_tree(vfs, &aliases, &next, error) && tm_journal_append(&next, publish, error);

    tm_unlock(vfs);
    ok = ok && tm_next_sync(vfs->stage, &next, error) && tm_output_install(output, installed, error) &&
         tm_next_promote(vfs->stage, error);
    tm_lock(vfs);
    TmAliases unused = *installed ? vfs->aliases : aliases;
    g_free((void *)unused.tensors);
    g_free(unused.metadata);
    if (*installed) {
        tm_next_adopt(vfs->stage, &next, synced);
        vfs->aliases = aliases;
    }
    tm_proceed(vfs);
    return ok;
}

/* The journal learns of the new output before that appears, so a resume knows it for ours. */
static bool announce(TmVfs *vfs, TmOutput *output, bool synced, bool *installed, GError **error)
{
    g_auto(GStrv) manifest = tm_manifest_list(output->manifest);
    if (!tm_stage_record_publish(vfs->stage, manifest, output->next_stamp, synced, error) ||
        !tm_stage_sync(vfs->stage, &vfs->lock, error))
        return false;
    tm_unlock(vfs);
    bool ok = tm_output_install(output, installed, error);
    tm_lock(vfs);
    return ok;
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
    bool ok = output->in_place ? rebase(vfs, output, plan, synced, installed, error)
                               : announce(vfs, output, synced, installed, error);
    /* Without this record a resume only has to look at the files. */
    g_auto(GStrv) manifest = tm_manifest_list(output->manifest);
    g_autoptr(GString) line = tm_record_manifest(g_string_new(NULL), manifest);
    if (ok)
        (void)tm_journal_append(&vfs->stage->journal, tm_record_word(line, "installed"), NULL);
    for (guint i = 0; *installed && i < count; i++)
        if (blobs[i]->state == TM_BLOB_WHOLE)
            blobs[i]->state = TM_BLOB_PUBLISHED;
    return ok;
}
