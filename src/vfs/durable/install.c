#include "vfs/durable/install.h"

#include "vfs/durable/recorder.h"
#include "vfs/durable/whole.h"
#include "vfs/restage.h"

/* The names are the plan's, which stays the published one for as long as they are used. */
static TmAliases aliases_in(const TmVfs *vfs, const TmPlan *plan)
{
    const char **names = g_new0(const char *, vfs->source->tensors->len + 1);
    for (guint i = 0; i < plan->contents.items->len; i++) {
        const TmItem *item = &g_array_index(plan->contents.items, TmItem, i);
        if (tm_checkpoint_shard_of(vfs->source, item->from))
            names[tm_checkpoint_index(vfs->source, item->from)] = item->name;
    }
    bool *metadata = g_new(bool, vfs->source->components->len);
    for (guint i = 0; i < vfs->source->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(vfs->source, i);
        metadata[i] = plan->contents.metadata->pdata[i] == component->metadata &&
                      g_tree_nnodes(component->disputed) == 0;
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

bool tm_rebase(TmVfs *vfs, TmOutput *output, TmBase base, const TmPlan *plan, uint64_t stamp, bool synced,
               bool *installed, GError **error)
{
    tm_gate_close(vfs->gate);
    TmAliases aliases = aliases_in(vfs, plan);
    base.stamp = base.output_stamp = stamp;
    g_auto(TmJournal) draft = {.fd = -1};
    g_autoptr(GString) publish = tm_record_publish(g_string_new(NULL), stamp, synced);
    g_auto(GStrv) claims = tm_claims_list(tm_output_claims(output));
    bool ok = stage_orphans(vfs, &aliases, error) &&
              tm_draft_begin(vfs->stage, &base, claims, &draft, error) &&
              tm_recorder_tree(vfs, &aliases, &draft, error) && tm_journal_append(&draft, publish, error);

    tm_unlock(vfs);
    ok = ok && tm_draft_sync(vfs->stage, &draft, error) && tm_output_install(output, installed, error) &&
         tm_draft_promote(vfs->stage, error);
    tm_lock(vfs);
    tm_aliases_clear(*installed ? &vfs->aliases : &aliases);
    if (*installed) {
        tm_draft_adopt(vfs->stage, &draft, synced);
        vfs->aliases = aliases;
    }
    tm_gate_open(vfs->gate);
    return ok;
}
