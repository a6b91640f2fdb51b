#include "output/folder/model_folder.h"

#include "format/metadata.h"
#include "output/folder/companions.h"
#include "output/folder/survey.h"
#include "output/folder/swap.h"
#include "output/replace.h"
#include "source/discover.h"

#include <inttypes.h>
#include <string.h>

static GHashTable *new_table(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

/* `items` is in the order of their names. */
static char *signature(const GPtrArray *items, GTree *metadata, uint64_t stamp)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
    g_autoptr(GString) text = g_string_new(NULL);
    tm_metadata_append_compact(text, metadata);
    g_checksum_update(sum, (const guchar *)text->str, (gssize)text->len);
    for (guint i = 0; i < items->len; i++) {
        const TmItem *item = items->pdata[i];
        const uint64_t contents[] = {item->id, item->dtype->id};
        g_checksum_update(sum, (const guchar *)contents, sizeof contents);
        g_checksum_update(sum, (const guchar *)item->name, (gssize)strlen(item->name) + 1);
    }
    return g_strdup_printf("%s %" PRIx64, g_checksum_get_string(sum), stamp);
}

/* In place, the source's own files count as installed, so that untouched ones stay. After a
 * warning none does, as a shard may then hold more than we show of it. */
static void adopt_source(TmModelFolder *folder, const TmCheckpoint *source)
{
    guint next = 0;
    for (guint i = 0; i < source->shards->len && source->warnings->len == 0; i++) {
        const TmShard *shard = tm_checkpoint_shard(source, i);
        g_autoptr(GArray) items = g_array_new(FALSE, FALSE, sizeof(TmItem));
        for (; next < source->tensors->len && tm_checkpoint_tensor(source, next)->file == shard->file;
             next++) {
            TmItem item = tm_item_from_source(tm_checkpoint_tensor(source, next), next);
            g_array_append_val(items, item);
        }
        g_array_sort(items, tm_item_by_name);
        g_autoptr(GPtrArray) sorted = g_ptr_array_new();
        for (guint j = 0; j < items->len; j++)
            g_ptr_array_add(sorted, &g_array_index(items, TmItem, j));
        g_hash_table_replace(folder->installed, tm_shard_path(shard),
                             signature(sorted, shard->metadata, tm_file_stamp(shard->file)));
    }
}

TmModelFolder *tm_model_folder_new(const TmOutput *output, const TmLayout *layout, bool in_place)
{
    TmModelFolder *folder = g_new(TmModelFolder, 1);
    *folder = (TmModelFolder){
        .output = output,
        .layout = layout,
        .source = tm_layout_model(layout)->checkpoint,
        .in_place = in_place,
        .installed = new_table(),
        .prepared = new_table(),
        .fresh = g_ptr_array_new_with_free_func(g_free),
        .stale = g_ptr_array_new_with_free_func(g_free),
    };
    if (in_place && output->updating)
        adopt_source(folder, folder->source);
    return folder;
}

void tm_model_folder_free(TmModelFolder *folder)
{
    g_hash_table_unref(folder->installed);
    g_hash_table_unref(folder->prepared);
    g_ptr_array_unref(folder->fresh);
    g_ptr_array_unref(folder->stale);
    g_free(folder);
}

static bool any_names(const TmModelFolder *folder, bool (*test)(const TmShardNames *, const char *),
                      const char *path)
{
    for (guint i = 0; i < folder->source->components->len; i++)
        if (test(tm_layout_names(folder->layout, i), path))
            return true;
    return false;
}

bool tm_model_folder_claim(TmModelFolder *folder, bool all, GError **error)
{
    const TmCheckpoint *source = folder->source;
    TmClaims *claims = folder->output->claims;
    g_autoptr(GHashTable) wanted = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < source->shards->len; i++) {
        const TmShard *shard = tm_checkpoint_shard(source, i);
        if (folder->in_place || shard->name)
            g_hash_table_add(wanted, tm_shard_path(shard));
        if (folder->in_place)
            g_hash_table_add(wanted, g_strconcat(shard->component->folder, shard->component->lead, NULL));
    }
    const GPtrArray *companions = tm_layout_model(folder->layout)->companions;
    for (guint i = 0; i < companions->len; i++) {
        const TmCompanion *companion = companions->pdata[i];
        if (folder->in_place)
            tm_claims_see(claims, companion->path, tm_file_stamp(companion->file));
        else
            g_hash_table_add(wanted, g_strdup(companion->path));
    }
    g_autoptr(GPtrArray) present = tm_folder_checkpoint_files(folder->output->path, error);
    for (guint i = 0; present && i < present->len; i++)
        if (any_names(folder, all ? tm_shard_names_cover : tm_shard_names_lead, present->pdata[i]))
            g_hash_table_add(wanted, g_strdup(present->pdata[i]));

    GHashTableIter iter;
    gpointer path = NULL;
    for (g_hash_table_iter_init(&iter, wanted); present && g_hash_table_iter_next(&iter, &path, NULL);)
        if (!tm_claims_take(claims, path, error))
            return false;
    return present != NULL;
}

static bool check_ours(const TmFolderJob *job, const char *path, GError **error)
{
    const TmOutput *output = job->folder->output;
    return !output->updating || tm_claims_check(output->claims, path, error);
}

static bool prepare_shard(TmFolderJob *job, const TmNewFile *shard, GError **error)
{
    TmModelFolder *folder = job->folder;
    g_autofree char *present = g_build_filename(folder->output->path, shard->path, NULL);
    uint64_t stamp = 0;
    if (!tm_stamp_path(present, &stamp, error))
        return false;
    g_autofree char *mark = signature(shard->items, shard->metadata, stamp);
    if (g_strcmp0(mark, g_hash_table_lookup(folder->installed, shard->path)) == 0) {
        for (guint i = 0; i < shard->items->len; i++)
            job->progress->total -= tm_item_size(shard->items->pdata[i]);
    } else {
        g_autofree char *path = g_build_filename(job->next, shard->path, NULL);
        if (!tm_job_write(job, shard, TM_LABEL_MOUNT, error) || !tm_stamp_path(path, &stamp, error))
            return false;
        g_hash_table_add(job->changed, (gpointer)shard->component);
        job->changes++;
        g_free(mark);
        mark = signature(shard->items, shard->metadata, stamp);
    }
    g_hash_table_replace(folder->prepared, g_strdup(shard->path), g_steal_pointer(&mark));
    return true;
}

/* An index that would be the same stays if its shards do, or if only one shard changes in all. Then the
 * model loads at every moment. */
static bool prepare_index(const TmFolderJob *job, const TmNewFile *index, GError **error)
{
    bool may_stay = !g_hash_table_contains(job->changed, index->component) ||
                    (job->changes == 1 && job->folder->stale->len == 0);
    return (may_stay && tm_job_holds_text(job, index->path, index->text)) ||
           tm_job_write(job, index, TM_LABEL_MOUNT, error);
}

/* Lists our files that the new model has no use for. Another's file stays, and is refused if it has a
 * name that we need, or one that loaders would take for our model. */
static bool survey_folder(const TmFolderJob *job, GError **error)
{
    TmModelFolder *folder = job->folder;
    const TmOutput *output = folder->output;
    if (!output->updating)
        return true;
    g_autoptr(GPtrArray) paths = tm_folder_checkpoint_files(output->path, error);
    for (guint i = 0; paths && i < paths->len; i++) {
        const char *path = paths->pdata[i];
        bool needed = g_hash_table_contains(folder->prepared, path);
        if (!needed && tm_model_takes(tm_layout_model(folder->layout), path))
            continue;
        if ((needed || any_names(folder, tm_shard_names_lead, path)) && !check_ours(job, path, error))
            return false;
        if (!needed && !tm_job_drop_if_ours(job, path, error))
            return false;
    }
    return paths != NULL;
}

static bool predict_stamp(const TmFolderJob *job, uint64_t *stamp, GError **error)
{
    const TmModelFolder *folder = job->folder;
    g_autoptr(GHashTable) superseded = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < folder->fresh->len; i++)
        g_hash_table_add(superseded, folder->fresh->pdata[i]);
    for (guint i = 0; i < folder->stale->len; i++)
        g_hash_table_add(superseded, folder->stale->pdata[i]);
    uint64_t staying = 0;
    if (!tm_folder_stamp(job->next, NULL, false, stamp, error) ||
        (folder->output->updating &&
         !tm_folder_stamp(folder->output->path, superseded, false, &staying, error)))
        return false;
    *stamp += staying;
    return true;
}

bool tm_model_folder_prepare(TmModelFolder *folder, const GArray *files, bool again, GPtrArray *notes,
                             TmProgress *progress, uint64_t *stamp, GError **error)
{
    g_autofree char *next = tm_workdir_path(&folder->output->work, TM_SWAP_NEXT);
    if (mkdir(next, folder->source->folder_readers) != 0)
        return tm_fail_errno(error, "cannot make %s", next);
    g_autoptr(GHashTable) changed = g_hash_table_new(NULL, NULL);
    TmFolderJob job = {folder, next, again, notes, progress, changed, 0};
    g_hash_table_remove_all(folder->prepared);
    g_ptr_array_set_size(folder->fresh, 0);
    g_ptr_array_set_size(folder->stale, 0);
    for (guint i = 0; i < files->len; i++)
        if (g_array_index(files, TmNewFile, i).component)
            g_hash_table_insert(folder->prepared, g_strdup(g_array_index(files, TmNewFile, i).path), NULL);

    bool ok = survey_folder(&job, error) && tm_companions_survey(&job, files, error);
    for (guint i = 0; ok && i < files->len; i++) {
        const TmNewFile *file = &g_array_index(files, TmNewFile, i);
        if (file->kind == TM_NEW_SHARD)
            ok = prepare_shard(&job, file, error);
        else if (file->kind != TM_NEW_REMOVAL)
            ok = file->kind == TM_NEW_INDEX ? prepare_index(&job, file, error)
                                            : tm_companion_prepare(&job, file, error);
    }
    tm_companions_note_remains(&job);
    tm_companions_note_withdrawals(&job);
    return ok && tm_sync_parents(next, folder->fresh, error) && predict_stamp(&job, stamp, error);
}

bool tm_model_folder_install(TmModelFolder *folder, bool *installed, GError **error)
{
    bool ok = tm_swap_install(folder->output, folder->fresh, folder->stale, installed, error);
    if (*installed) {
        g_hash_table_unref(folder->installed);
        folder->installed = folder->prepared;
        folder->prepared = new_table();
    }
    for (guint i = 0; ok && i < folder->fresh->len; i++)
        tm_claims_arrived(folder->output->claims, folder->fresh->pdata[i]);
    return ok;
}
