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
    GPtrArray *companions; /* of TmFile: config, tokenizer and the like */
    /* File name -> a signature of its contents and its stamp, in the output and as prepared. */
    GHashTable *installed;
    GHashTable *prepared;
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
    return folder;
}

void tm_model_folder_free(TmModelFolder *folder)
{
    tm_layout_clear(&folder->layout);
    g_ptr_array_unref(folder->companions);
    g_hash_table_unref(folder->installed);
    g_hash_table_unref(folder->prepared);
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
    if (source->lead && tm_is_index_name(source->lead))
        g_hash_table_replace(folder->installed, g_strdup(source->lead), g_strdup(""));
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
    tm_layout_follow(&folder->layout, source, in_place);
    if (in_place && folder->target->updating) {
        adopt_source(folder, source);
        return true;
    }
    return !source->model_folder || open_companions(folder, source->model_folder, error);
}

bool tm_model_folder_stamp(const char *path, GHashTable *except, uint64_t *stamp, GError **error)
{
    *stamp = 0;
    if (!g_file_test(path, G_FILE_TEST_IS_DIR))
        return true;
    g_autoptr(GPtrArray) names = tm_list_folder(path, error);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        if (!(g_str_has_suffix(name, TM_ARCHIVE_SUFFIX) || tm_is_index_name(name)) ||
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
    bool again;
    char *next;
    GHashTable *superseded; /* names in the output that will be replaced or deleted */
    GTree *metadata;
    TmProgress *progress;
} Job;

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
        if (!image || !tm_write_replacement(path, present, image, job->progress, error) ||
            !tm_stamp_path(path, &stamp, error))
            return false;
        g_free(mark);
        mark = signature(shard->items, job->metadata, stamp);
        g_hash_table_add(job->superseded, g_strdup(shard->name));
    }
    g_hash_table_replace(folder->prepared, g_strdup(shard->name), g_steal_pointer(&mark));
    return true;
}

static bool prepare_index(const Job *job, const GPtrArray *shards, const GPtrArray *items, GError **error)
{
    TmModelFolder *folder = job->folder;
    g_autoptr(GString) index = tm_layout_index(&folder->layout, shards, items);
    if (!index)
        return true;
    g_hash_table_replace(folder->prepared, g_strdup(folder->layout.index), g_strdup(""));
    g_hash_table_add(job->superseded, g_strdup(folder->layout.index));
    g_autofree char *path = g_build_filename(job->next, folder->layout.index, NULL);
    g_autoptr(TmImage) image = tm_image_of_text(g_steal_pointer(&index));
    return tm_write_replacement(path, NULL, image, NULL, error);
}

/* After the first publish the copies are the user's to edit. */
static bool prepare_companions(const Job *job, GError **error)
{
    const TmModelFolder *folder = job->folder;
    if (job->again && folder->target->updating)
        return true;
    for (guint i = 0; i < folder->companions->len; i++) {
        TmFile *file = folder->companions->pdata[i];
        g_autofree char *name = g_path_get_basename(tm_file_path(file));
        g_autofree char *path = g_build_filename(job->next, name, NULL);
        /* An edit since mounting is welcome here. */
        g_autoptr(TmImage) image = tm_file_accept_changes(file, error) ? tm_image_of_file(file) : NULL;
        if (!image || !tm_write_replacement(path, NULL, image, NULL, error))
            return false;
    }
    return true;
}

/* Lists the files of an earlier checkpoint there, and adds the stamps of those that stay. */
static bool prepare_stale(const Job *job, uint64_t *stamp, GError **error)
{
    const TmModelFolder *folder = job->folder;
    if (!folder->target->updating)
        return true;
    g_autoptr(GPtrArray) names = tm_list_folder(folder->target->path, error);
    if (!names)
        return false;
    g_autoptr(GString) stale = g_string_new(NULL);
    for (guint i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        if (!g_hash_table_contains(folder->prepared, name) &&
            (g_hash_table_contains(folder->installed, name) || tm_layout_owns(&folder->layout, name))) {
            g_string_append_len(stale, name, (gssize)strlen(name) + 1);
            g_hash_table_add(job->superseded, g_strdup(name));
        }
    }
    g_autofree char *list = tm_workdir_path(&folder->target->work, TM_SWAP_STALE);
    uint64_t staying = 0;
    if (!tm_write_file(list, stale->str, stale->len, error) ||
        !tm_sync_folder(folder->target->work.path, error) ||
        !tm_model_folder_stamp(folder->target->path, job->superseded, &staying, error))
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
    g_autoptr(GHashTable) superseded = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Job job = {folder, again, next, superseded, metadata, progress};
    g_hash_table_remove_all(folder->prepared);

    g_autoptr(GPtrArray) shards = tm_layout_split(&folder->layout, items);
    for (guint i = 0; i < shards->len; i++)
        if (!prepare_shard(&job, shards->pdata[i], error))
            return false;
    return prepare_index(&job, shards, items, error) && prepare_companions(&job, error) &&
           tm_sync_folder(next, error) && tm_model_folder_stamp(next, NULL, stamp, error) &&
           prepare_stale(&job, stamp, error);
}

void tm_model_folder_installed(TmModelFolder *folder)
{
    g_hash_table_unref(folder->installed);
    folder->installed = folder->prepared;
    folder->prepared = new_table();
}

GList *tm_model_folder_files(const TmModelFolder *folder)
{
    return g_hash_table_get_keys(folder->installed);
}
