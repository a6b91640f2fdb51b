#include "vfs/durable/resume.h"

#include "io/lock.h"
#include "vfs/content.h"
#include "vfs/durable/replay.h"
#include "vfs/live/names.h"

#include <fcntl.h>

enum { NAMED_FILES = 10 };

static bool sum_blob(const TmBlob *blob, int fd, uint64_t size, uint64_t *sum, GError **error)
{
    const TmPile *pile = blob->stub ? blob->stub->slot->pile : NULL;
    if (!pile)
        return tm_sum_range(fd, 0, size, sum) ||
               tm_fail_errno(error, "cannot read %s", tm_file_path(blob->file));
    g_auto(TmFd) payloads = tm_pile_open(pile, error);
    return payloads >= 0 && (tm_stub_sum(blob->stub, payloads, 0, size, sum) ||
                             tm_fail_errno(error, "cannot read %s", pile->path));
}

/* Gives a blob its true size and sum. It is then durable if it is as the journal says, and else unfinished.
 * One that was not durable is read from the disk, as the cache may hold what never got there. So is one in
 * a pile, to which others have written since. */
static bool verify(TmStage *stage, TmBlob *blob, struct stat *st, GError **error)
{
    const char *path = tm_file_path(blob->file);
    g_auto(TmFd) fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    *st = (struct stat){0};
    if (fd < 0 ? errno != ENOENT : fstat(fd, st) != 0)
        return tm_fail_errno(error, "cannot read %s", path);
    uint64_t size = (uint64_t)st->st_size;
    uint64_t sum = fd < 0 ? 0 : blob->sum;
    if (fd >= 0 && !(blob->state == TM_BLOB_DURABLE && size == blob->size))
        (void)posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    if (fd >= 0 && !tm_stage_find_payload(stage, blob, fd, &size, error))
        return false;
    bool trusted = blob->state == TM_BLOB_DURABLE && size == blob->size && !blob->stub;
    if (fd >= 0 && blob->state != TM_BLOB_DAMAGED && !trusted && !sum_blob(blob, fd, size, &sum, error))
        return false;
    bool whole = fd >= 0 && blob->state >= TM_BLOB_WHOLE && size == blob->size && sum == blob->sum;
    if (blob->state != TM_BLOB_DAMAGED)
        blob->state = whole ? TM_BLOB_DURABLE : TM_BLOB_UNFINISHED;
    blob->written.prefix = whole ? size : 0;
    blob->size = size;
    blob->sum = sum;
    return true;
}

static bool restore_file(TmVfs *vfs, TmNode *node, GError **error)
{
    TmContent content = tm_node_content(node);
    struct stat st;
    size_t kept = 0;
    for (size_t i = 0; i < TM_MAX_SPARES && content.spares[i]; i++) {
        TmBlob *spare = g_steal_pointer(&content.spares[i]);
        if (!verify(vfs->stage, spare, &st, error))
            return false;
        if (spare->state == TM_BLOB_DURABLE)
            content.spares[kept++] = spare;
    }
    tm_node_set_content(vfs->tree, node, content);
    if (!content.blob || !verify(vfs->stage, content.blob, &st, error))
        return !content.blob;
    /* Writes leave no record. */
    TmAttrs *attrs = &node->detail->attrs;
    if (tm_is_later(st.st_mtim, attrs->ctime))
        attrs->mtime = attrs->ctime = st.st_mtim;
    return st.st_mode || tm_write_file(tm_file_path(content.blob->file), "", 0, error);
}

/* In place, a companion that is not ours is there whatever the journal says. */
static void add_newcomers(TmVfs *vfs)
{
    const TmOutput *output = vfs->config.output;
    for (guint i = 0; vfs->model && output->layout->in_place && i < output->layout->companions->len; i++)
        if (!tm_manifest_find(output->manifest, output->layout->companions->pdata[i], &(TmMaking){0}))
            (void)tm_live_file(vfs, output->layout->companions->pdata[i], TM_ORIGIN_COMPANION);
}

static gboolean is_unsynced(G_GNUC_UNUSED gpointer name, gpointer blob, G_GNUC_UNUSED gpointer data)
{
    return ((TmBlob *)blob)->refs > 1 && ((TmBlob *)blob)->state != TM_BLOB_DURABLE;
}

static void name_unfinished(TmVfs *vfs)
{
    unsigned count = 0;
    for (TmNode *node = vfs->tree->root; node; node = tm_node_next(vfs->tree, node)) {
        const TmBlob *blob = tm_node_content(node).blob;
        g_autoptr(GError) why = NULL;
        if (!blob || blob->state == TM_BLOB_DURABLE || tm_role_of(vfs, node) == TM_ROLE_SCRATCH ||
            tm_judge(tm_node_content(node), tm_role_of(vfs, node), &why) == TM_VERDICT_GOOD ||
            ++count > NAMED_FILES)
            continue;
        (void)tm_node_failure(vfs, node, why);
    }
    if (count > NAMED_FILES)
        tm_log(vfs->log, "%u more files are not whole; 'tensormount status' lists them", count - NAMED_FILES);
}

bool tm_resume(TmVfs *vfs, const TmSurvey *survey, GError **error)
{
    /* After a failure nothing may be reaped. */
    TM_HOLDING(&vfs->lock);
    TmStage *stage = vfs->stage;
    g_autoptr(GHashTable) named =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)tm_blob_unref);
    if (!tm_replay(vfs, &stage->journal, &stage->blobs, named, error) ||
        (g_hash_table_find(named, is_unsynced, NULL) && !tm_sync_filesystem(stage->blobs.folder, error)) ||
        !tm_piles_reopen(&stage->blobs.piles, error))
        return false;
    if (!vfs->model && tm_node_has_children(vfs->tree->live))
        return tm_fail(error, EINVAL, "they were made for a model folder, so end the output with /");
    for (TmNode *node = vfs->tree->root; node; node = tm_node_next(vfs->tree, node)) {
        if (node->detail && !restore_file(vfs, node, error))
            return false;
        const TmBlob *blob = tm_node_content(node).blob;
        if (blob && blob->state != TM_BLOB_DURABLE && survey->concluded)
            return tm_fail(error, ESTALE, "the output is safer than the staged files");
    }
    add_newcomers(vfs);
    name_unfinished(vfs);
    vfs->changes++;
    vfs->changed_at = g_get_monotonic_time();
    if (!tm_stage_sweep(stage, named, survey->damaged, vfs->log, error) ||
        !tm_stage_sync(stage, &vfs->lock, error))
        return false;
    tm_piles_tidy(&stage->blobs.piles);
    return true;
}
