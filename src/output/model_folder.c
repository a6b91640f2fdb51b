#include "output/model_folder.h"

#include "format/metadata.h"
#include "output/layout.h"
#include "output/replace.h"
#include "output/swap.h"
#include "source/discover.h"

#include <inttypes.h>
#include <string.h>

#define COMPANION_NAMES \
    "\\.(json|txt|model|spm|bpe|vocab|codes|tiktoken|jinja|py|ya?ml|md)$|^(LICENSE|NOTICE)|^tokenizer\\." \
    "model\\."

struct TmModelFolder {
    const TmTarget *target;
    TmLayout layout;
    bool in_place;
    GPtrArray *companions; /* of TmFile: config, tokenizer and the like */
    /* File name -> a signature of its contents and its stamp, in the output and as prepared. */
    GHashTable *installed;
    GHashTable *prepared;
    GPtrArray *fresh; /* the names of the files that were written for it */
    GPtrArray *stale; /* and of those to delete */
};

static GHashTable *new_table(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

TmModelFolder *tm_model_folder_new(const TmTarget *target, uint64_t max_shard_size)
{
    TmModelFolder *folder = g_new0(TmModelFolder, 1);
    folder->target = target;
    folder->layout.max_shard_size = max_shard_size;
    folder->companions = g_ptr_array_new_with_free_func((GDestroyNotify)tm_file_free);
    folder->installed = new_table();
    folder->prepared = new_table();
    folder->fresh = g_ptr_array_new_with_free_func(g_free);
    folder->stale = g_ptr_array_new_with_free_func(g_free);
    return folder;
}

void tm_model_folder_free(TmModelFolder *folder)
{
    tm_layout_clear(&folder->layout);
    g_ptr_array_unref(folder->companions);
    g_hash_table_unref(folder->installed);
    g_hash_table_unref(folder->prepared);
    g_ptr_array_unref(folder->fresh);
    g_ptr_array_unref(folder->stale);
    g_free(folder);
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
    for (guint i = 0; i < source->shards->len; i++) {
        const TmFile *file = tm_checkpoint_file(source, i);
        g_autoptr(GArray) items = g_array_new(FALSE, FALSE, sizeof(TmItem));
        for (; next < source->tensors->len && tm_checkpoint_tensor(source, next)->file == file; next++) {
            TmItem item = tm_item_from_source(tm_checkpoint_tensor(source, next), next);
            g_array_append_val(items, item);
        }
        g_array_sort(items, tm_item_by_name);
        g_autoptr(GPtrArray) sorted = g_ptr_array_new();
        for (guint j = 0; j < items->len; j++)
            g_ptr_array_add(sorted, &g_array_index(items, TmItem, j));
        g_hash_table_replace(folder->installed, g_path_get_basename(tm_file_path(file)),
                             source->warnings->len
                                 ? g_strdup("")
                                 : signature(sorted, tm_checkpoint_metadata(source), tm_file_stamp(file)));
    }
}

/* They are opened now, as the mount may come to cover their folder. */
static bool open_companions(TmModelFolder *folder, const char *from, GError **error)
{
    g_autoptr(GPtrArray) names = tm_list_folder(from, error);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        g_autofree char *path = g_build_filename(from, name, NULL);
        if (name[0] == '.' || strstr(name, ".index.") ||
            !g_regex_match_simple(COMPANION_NAMES, name, G_REGEX_RAW, 0) ||
            !g_file_test(path, G_FILE_TEST_IS_REGULAR))
            continue;
        TmFile *file = tm_file_open(path, error);
        if (!file)
            return false;
        g_ptr_array_add(folder->companions, file);
    }
    return names != NULL;
}

bool tm_model_folder_follow(TmModelFolder *folder, const TmCheckpoint *source, bool in_place, GError **error)
{
    folder->in_place = in_place;
    tm_layout_follow(&folder->layout, source, in_place);
    if (in_place && folder->target->updating) {
        adopt_source(folder, source);
        return true;
    }
    return !source->model_folder || open_companions(folder, source->model_folder, error);
}

static void add_name(GHashTable *names, const TmFile *file)
{
    g_hash_table_add(names, g_path_get_basename(tm_file_path(file)));
}

bool tm_model_folder_claim(TmModelFolder *folder, GError **error)
{
    const TmCheckpoint *source = folder->layout.source;
    g_autoptr(GHashTable) wanted = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < source->shards->len; i++)
        if (folder->in_place || (tm_checkpoint_shard(source, i)->name && !folder->layout.max_shard_size))
            add_name(wanted, tm_checkpoint_file(source, i));
    if (folder->in_place && source->lead)
        g_hash_table_add(wanted, g_strdup(source->lead));
    for (guint i = 0; i < folder->companions->len; i++)
        add_name(wanted, folder->companions->pdata[i]);

    const char *path = folder->target->path;
    if (!g_file_test(path, G_FILE_TEST_IS_DIR))
        return true;
    g_autoptr(GPtrArray) names = tm_list_folder(path, error);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        if ((g_hash_table_contains(wanted, name) || tm_layout_owns(&folder->layout, name)) &&
            !tm_claims_take(folder->target->claims, name, error))
            return false;
    }
    return names != NULL;
}

bool tm_model_folder_stamp(const char *path, GHashTable *except, bool as_v1, uint64_t *stamp, GError **error)
{
    *stamp = 0;
    if (!g_file_test(path, G_FILE_TEST_IS_DIR))
        return true;
    g_autoptr(GPtrArray) names = tm_list_folder(path, error);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        if (!tm_is_checkpoint_name(name) || (as_v1 && g_str_has_suffix(name, ".sft")) ||
            (except && g_hash_table_contains(except, name)))
            continue;
        g_autofree char *file = g_build_filename(path, name, NULL);
        uint64_t one = 0;
        if (!tm_stamp_path(file, &one, error))
            return false;
        *stamp += one;
    }
    return names != NULL;
}

typedef struct {
    TmModelFolder *folder;
    char *next;
    GTree *metadata;
    TmProgress *progress;
} Job;

static bool check_ours(const Job *job, const char *name, GError **error)
{
    const TmTarget *target = job->folder->target;
    return !target->updating || tm_claims_check(target->claims, name, error);
}

static bool write_fresh(const Job *job, const char *name, const TmImage *image, TmProgress *progress,
                        GError **error)
{
    const TmTarget *target = job->folder->target;
    g_autofree char *present = g_build_filename(target->path, name, NULL);
    g_autofree char *path = g_build_filename(job->next, name, NULL);
    g_ptr_array_add(job->folder->fresh, g_strdup(name));
    return tm_write_replacement(path, present, image, progress, error) &&
           tm_claims_expect(target->claims, name, path, error);
}

static bool prepare_shard(const Job *job, const TmNewShard *shard, GError **error)
{
    TmModelFolder *folder = job->folder;
    g_autofree char *present = g_build_filename(folder->target->path, shard->name, NULL);
    uint64_t stamp = 0;
    if (!tm_stamp_path(present, &stamp, error))
        return false;
    g_autofree char *mark = signature(shard->items, job->metadata, stamp);
    if (g_strcmp0(mark, g_hash_table_lookup(folder->installed, shard->name)) == 0) {
        for (guint i = 0; i < shard->items->len; i++)
            job->progress->total -= tm_item_size(shard->items->pdata[i]);
    } else {
        g_autofree char *path = g_build_filename(job->next, shard->name, NULL);
        g_autoptr(TmImage) image = tm_image_of_archive(shard->items, job->metadata, error);
        if (!image || !write_fresh(job, shard->name, image, job->progress, error) ||
            !tm_stamp_path(path, &stamp, error))
            return false;
        g_free(mark);
        mark = signature(shard->items, job->metadata, stamp);
    }
    g_hash_table_replace(folder->prepared, g_strdup(shard->name), g_steal_pointer(&mark));
    return true;
}

/* An index that would be the same stays if at most one shard changes, and then the model loads at every
 * moment. */
static bool prepare_index(const Job *job, const TmImage *index, GError **error)
{
    const TmModelFolder *folder = job->folder;
    g_autofree char *path = g_build_filename(folder->target->path, folder->layout.index, NULL);
    bool may_stay = folder->target->updating && folder->fresh->len <= 1 && folder->stale->len == 0;
    g_autoptr(GBytes) present = may_stay ? tm_read_whole(path, index->size, "another index", NULL) : NULL;
    return (present && g_bytes_equal(present, index->header)) ||
           write_fresh(job, folder->layout.index, index, NULL, error);
}

static bool prepare_companions(const Job *job, GError **error)
{
    const TmModelFolder *folder = job->folder;
    for (guint i = 0; i < folder->companions->len; i++) {
        TmFile *file = folder->companions->pdata[i];
        g_autofree char *name = g_path_get_basename(tm_file_path(file));
        /* An edit since mounting is welcome here. */
        g_autoptr(TmImage) image = tm_file_accept_changes(file, error) ? tm_image_of_file(file) : NULL;
        if (!image || !check_ours(job, name, error) || !write_fresh(job, name, image, NULL, error))
            return false;
    }
    return true;
}

/* Lists our files that the new checkpoint has no use for. Another's file stays, and is refused if it has a
 * name that we need, or one that loaders would take for our model. */
static bool survey_folder(const Job *job, GError **error)
{
    TmModelFolder *folder = job->folder;
    const TmTarget *target = folder->target;
    if (!target->updating)
        return true;
    g_autoptr(GPtrArray) names = tm_list_folder(target->path, error);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        bool needed = g_hash_table_contains(folder->prepared, name);
        TmOwner owner = TM_OWNER_NOBODY;
        if ((needed || tm_layout_leads(&folder->layout, name)) && !check_ours(job, name, error))
            return false;
        if (!needed && tm_is_checkpoint_name(name) && !tm_claims_owner(target->claims, name, &owner, error))
            return false;
        if (owner == TM_OWNER_US)
            g_ptr_array_add(folder->stale, g_strdup(name));
    }
    return names != NULL;
}

static bool predict_stamp(const Job *job, uint64_t *stamp, GError **error)
{
    const TmModelFolder *folder = job->folder;
    g_autoptr(GHashTable) superseded = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < folder->fresh->len; i++)
        g_hash_table_add(superseded, folder->fresh->pdata[i]);
    for (guint i = 0; i < folder->stale->len; i++)
        g_hash_table_add(superseded, folder->stale->pdata[i]);
    uint64_t staying = 0;
    if (!tm_model_folder_stamp(job->next, NULL, false, stamp, error) ||
        (folder->target->updating &&
         !tm_model_folder_stamp(folder->target->path, superseded, false, &staying, error)))
        return false;
    *stamp += staying;
    return true;
}

bool tm_model_folder_prepare(TmModelFolder *folder, const GPtrArray *items, GTree *metadata, bool again,
                             TmProgress *progress, uint64_t *stamp, GError **error)
{
    g_autofree char *next = tm_workdir_path(&folder->target->work, TM_SWAP_NEXT);
    if (mkdir(next, 0777) != 0)
        return tm_fail_errno(error, "cannot make %s", next);
    Job job = {folder, next, metadata, progress};
    g_hash_table_remove_all(folder->prepared);
    g_ptr_array_set_size(folder->fresh, 0);
    g_ptr_array_set_size(folder->stale, 0);

    g_autoptr(GPtrArray) shards = tm_layout_split(&folder->layout, items);
    GString *text = tm_layout_index(&folder->layout, shards, items);
    g_autoptr(TmImage) index = text ? tm_image_of_text(text) : NULL;
    if (index)
        g_hash_table_insert(folder->prepared, g_strdup(folder->layout.index), NULL);
    for (guint i = 0; i < shards->len; i++)
        g_hash_table_insert(folder->prepared, g_strdup(((const TmNewShard *)shards->pdata[i])->name), NULL);
    bool ok = survey_folder(&job, error);
    for (guint i = 0; ok && i < shards->len; i++)
        ok = prepare_shard(&job, shards->pdata[i], error);
    /* After the first publish the companions there are the user's to edit. */
    return ok && (!index || prepare_index(&job, index, error)) &&
           ((again && folder->target->updating) || prepare_companions(&job, error)) &&
           tm_sync_folder(next, error) && predict_stamp(&job, stamp, error);
}

bool tm_model_folder_install(TmModelFolder *folder, bool *installed, GError **error)
{
    bool ok = tm_swap_install(folder->target, folder->fresh, folder->stale, installed, error);
    if (*installed) {
        g_hash_table_unref(folder->installed);
        folder->installed = folder->prepared;
        folder->prepared = new_table();
    }
    for (guint i = 0; ok && i < folder->fresh->len; i++)
        tm_claims_arrived(folder->target->claims, folder->fresh->pdata[i]);
    return ok;
}
