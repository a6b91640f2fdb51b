#include "publish/rebase.h"

#include "stage/blob.h"
#include "stage/record.h"
#include "vfs/content.h"

#include <unistd.h>

/* The names are the plan's, which stays the published one for as long as they are used. */
static const char **names_in(const TmVfs *vfs, const TmPlan *plan)
{
    const char **names = g_new0(const char *, vfs->source->tensors->len + 1);
    for (guint i = 0; i < plan->items->len; i++) {
        const TmItem *item = &g_array_index(plan->items, TmItem, i);
        if (tm_checkpoint_shard_of(vfs->source, item->from))
            names[tm_checkpoint_index(vfs->source, item->from)] = item->name;
    }
    return names;
}

/* A file whose origin is not in the new archive, such as a tensor renamed to w.bak, needs a copy. */
static bool stage_orphans(TmVfs *vfs, const TmPlan *plan, const char *const *names, GError **error)
{
    for (TmNode *node = tm_node_get(vfs, TM_ROOT); node; node = tm_node_next(node)) {
        TmContent content = tm_node_content(node);
        if (!content.origin || content.blob ||
            (content.origin->dtype ? names[tm_checkpoint_index(vfs->source, content.origin)] != NULL
                                   : plan->source_metadata))
            continue;
        if (!tm_content_restage(vfs, node, tm_node_size(vfs, node), true, error))
            return false;
        TmBlob *copy = node->detail->blob;
        if (!tm_blobs_sync(vfs, &copy, 1, error))
            return false;
    }
    return true;
}

/* The last rebase may have failed to rename the journal that is in use. */
static bool free_next_name(TmVfs *vfs, GError **error)
{
    g_autofree char *next = tm_workdir_path(tm_output_workdir(vfs->output), TM_JOURNAL_NEXT);
    struct stat named;
    struct stat in_use;
    if (stat(next, &named) != 0)
        return errno == ENOENT || tm_fail_errno(error, "%s", next);
    if (fstat(vfs->journal.fd, &in_use) != 0)
        return tm_fail_errno(error, "cannot read the journal");
    return named.st_ino != in_use.st_ino || tm_record_promote(vfs, error);
}

static void swap_names(TmVfs *vfs, const char ***names, bool *metadata)
{
    const char **old_names = vfs->stored_as;
    bool old_metadata = vfs->metadata_stored;
    vfs->stored_as = *names;
    vfs->metadata_stored = *metadata;
    *names = old_names;
    *metadata = old_metadata;
}

static bool switch_over(TmVfs *vfs, const TmPlan *plan, uint64_t stamp, bool synced, bool *installed,
                        GError **error)
{
    g_autofree const char **names = names_in(vfs, plan);
    bool metadata = plan->source_metadata;
    if (!free_next_name(vfs, error) || !stage_orphans(vfs, plan, names, error))
        return false;

    TmBase base = vfs->base;
    base.stamp = base.output_stamp = stamp;
    g_auto(TmJournal) next = {.fd = -1};
    swap_names(vfs, &names, &metadata);
    bool ok = tm_record_begin(vfs, &base, &next, error) && tm_record_tree(vfs, &next, error) &&
              tm_record_publish(&next, stamp, synced, error);
    swap_names(vfs, &names, &metadata);

    tm_unlock(vfs);
    ok = ok && (fsync(next.fd) == 0 || tm_fail_errno(error, "cannot sync the journal")) &&
         tm_sync_folder(tm_output_workdir(vfs->output)->path, error) &&
         tm_output_install(vfs->output, installed, error) && tm_record_promote(vfs, error);
    tm_lock(vfs);
    if (*installed) {
        TmJournal old = vfs->journal;
        vfs->journal = next;
        next = old;
        vfs->base = base;
        vfs->unsynced = !synced;
        swap_names(vfs, &names, &metadata);
    }
    return ok;
}

bool tm_rebase(TmVfs *vfs, const TmPlan *plan, uint64_t stamp, bool synced, bool *installed, GError **error)
{
    tm_close_gate(vfs);
    bool ok = switch_over(vfs, plan, stamp, synced, installed, error);
    tm_open_gate(vfs);
    return ok;
}
