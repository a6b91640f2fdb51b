#include "output/folder/model_folder.h"

#include "format/config.h"
#include "format/metadata.h"
#include "output/folder/survey.h"
#include "output/folder/swap.h"
#include "output/replace.h"
#include "source/discover.h"

#include <inttypes.h>
#include <string.h>

#define REMOVED "removed"

struct TmModelFolder {
    const TmTarget *target;
    const TmLayout *layout;
    const TmCheckpoint *source;
    bool in_place;
    /* Path -> a signature of a shard or an edit, in the output and as prepared. */
    GHashTable *installed;
    GHashTable *prepared;
    GPtrArray *fresh; /* the paths of the files that were written for it */
    GPtrArray *stale; /* and of those to delete */
};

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

TmModelFolder *tm_model_folder_new(const TmTarget *target, const TmLayout *layout, bool in_place)
{
    TmModelFolder *folder = g_new(TmModelFolder, 1);
    *folder = (TmModelFolder){
        .target = target,
        .layout = layout,
        .source = tm_layout_model(layout)->checkpoint,
        .in_place = in_place,
        .installed = new_table(),
        .prepared = new_table(),
        .fresh = g_ptr_array_new_with_free_func(g_free),
        .stale = g_ptr_array_new_with_free_func(g_free),
    };
    if (in_place && target->updating)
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
    TmClaims *claims = folder->target->claims;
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
    g_autoptr(GPtrArray) present = tm_folder_checkpoint_files(folder->target->path, error);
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

typedef struct {
    TmModelFolder *folder;
    char *next;
    bool again;
    GPtrArray *notes;
    TmProgress *progress;
    GHashTable *changed; /* the components of which a shard is written or deleted */
    guint changes;       /* how many such shards there are */
} Job;

static bool check_ours(const Job *job, const char *path, GError **error)
{
    const TmTarget *target = job->folder->target;
    return !target->updating || tm_claims_check(target->claims, path, error);
}

static bool write_fresh(const Job *job, const TmNewFile *file, GError **error)
{
    const TmTarget *target = job->folder->target;
    g_autofree char *present = g_build_filename(target->path, file->path, NULL);
    g_autofree char *path = g_build_filename(job->next, file->path, NULL);
    g_autoptr(TmImage) image = tm_layout_image(job->folder->layout, file, error);
    g_ptr_array_add(job->folder->fresh, g_strdup(file->path));
    job->progress->total += file->range.size;
    return image && tm_make_parents(job->next, file->path, error) &&
           tm_write_replacement(path, present, image, job->progress, error) &&
           tm_claims_expect(target->claims, file->path, path, error);
}

static bool prepare_shard(Job *job, const TmNewFile *shard, GError **error)
{
    TmModelFolder *folder = job->folder;
    g_autofree char *present = g_build_filename(folder->target->path, shard->path, NULL);
    uint64_t stamp = 0;
    if (!tm_stamp_path(present, &stamp, error))
        return false;
    g_autofree char *mark = signature(shard->items, shard->metadata, stamp);
    if (g_strcmp0(mark, g_hash_table_lookup(folder->installed, shard->path)) == 0) {
        for (guint i = 0; i < shard->items->len; i++)
            job->progress->total -= tm_item_size(shard->items->pdata[i]);
    } else {
        g_autofree char *path = g_build_filename(job->next, shard->path, NULL);
        if (!write_fresh(job, shard, error) || !tm_stamp_path(path, &stamp, error))
            return false;
        g_hash_table_add(job->changed, (gpointer)shard->component);
        job->changes++;
        g_free(mark);
        mark = signature(shard->items, shard->metadata, stamp);
    }
    g_hash_table_replace(folder->prepared, g_strdup(shard->path), g_steal_pointer(&mark));
    return true;
}

static bool holds_text(const Job *job, const char *name, GBytes *text)
{
    const TmTarget *target = job->folder->target;
    g_autofree char *path = g_build_filename(target->path, name, NULL);
    g_autoptr(GBytes) present =
        target->updating ? tm_read_whole(path, g_bytes_get_size(text), "another text", NULL) : NULL;
    return present && g_bytes_equal(present, text);
}

/* An index that would be the same stays if its shards do, or if only one shard changes in all. Then the
 * model loads at every moment. */
static bool prepare_index(const Job *job, const TmNewFile *index, GError **error)
{
    bool may_stay = !g_hash_table_contains(job->changed, index->component) ||
                    (job->changes == 1 && job->folder->stale->len == 0);
    return (may_stay && holds_text(job, index->path, index->text)) || write_fresh(job, index, error);
}

/* Like tm_claims_owner, but the source's own file is ours while it is as we saw it. */
static bool find_owner(const Job *job, const char *path, TmOwner *owner, GError **error)
{
    TmClaims *claims = job->folder->target->claims;
    return (!tm_claims_as_seen(claims, path) || tm_claims_take(claims, path, error)) &&
           tm_claims_owner(claims, path, owner, error);
}

/* The one there may have been edited since we read or wrote it. It keeps that, and is then not ours alone. */
static bool recast_config(const Job *job, const TmNewFile *file, GError **error)
{
    TmClaims *claims = job->folder->target->claims;
    const char *name = file->path;
    g_autofree char *path = g_build_filename(job->folder->target->path, name, NULL);
    g_autofree char *next = g_build_filename(job->next, name, NULL);
    TmOwner owner = TM_OWNER_NOBODY;
    if (!find_owner(job, name, &owner, error))
        return false;
    if (owner == TM_OWNER_NOBODY)
        return true;
    bool shared = owner != TM_OWNER_US;
    if (shared && !(tm_claims_share(claims, name, path, error) && tm_claims_take(claims, name, error)))
        return false;
    g_autoptr(GBytes) present = tm_read_whole(path, TM_MAX_CONFIG, "too large for a config", error);
    GString *edited = present ? tm_config_set_dtype(present, file->dtype) : NULL;
    if (!edited)
        return present != NULL;
    g_autoptr(GBytes) text = g_string_free_to_bytes(edited);
    return write_fresh(job, &(TmNewFile){TM_NEW_EDIT, file->path, .text = text}, error) &&
           (!shared || tm_claims_share(claims, name, next, error));
}

static bool holds_the_same(const Job *job, const TmNewFile *file)
{
    TmRange range = file->range;
    if (file->text)
        return holds_text(job, file->path, file->text);
    if (!range.file || range.size > TM_MAX_CONFIG)
        return false;
    g_autoptr(GBytes) text = tm_file_read_bytes(range.file, range.size, range.offset, NULL);
    return text && holds_text(job, file->path, text);
}

/* Claims the file that a companion replaces, and fails if that would lose another's work. */
static bool claim_superseded(const Job *job, const TmNewFile *file, GError **error)
{
    const TmTarget *target = job->folder->target;
    if (file->id && ((target->force && !job->again) || holds_the_same(job, file)))
        return tm_claims_take(target->claims, file->path, error);
    TmOwner owner = TM_OWNER_NOBODY;
    g_autofree char *path = g_build_filename(target->path, file->path, NULL);
    return !target->updating ||
           (find_owner(job, file->path, &owner, error) &&
            (owner == TM_OWNER_NOBODY || owner == TM_OWNER_US || tm_fail(error, EEXIST, TM_NOT_OURS, path)));
}

/* The signature of a companion is the number of what the user wrote, REMOVED, the type of a cast, or NULL. */
static bool is_from_user(const char *mark)
{
    return mark && (g_ascii_isdigit(*mark) || strcmp(mark, REMOVED) == 0);
}

/* After the first publish the companions there are the user's to edit, and stay unless the mount has another
 * version of them. If both have changed, the publish is refused. */
static bool prepare_companion(const Job *job, const TmNewFile *file, GError **error)
{
    TmModelFolder *folder = job->folder;
    const TmTarget *target = folder->target;
    const char *before = g_hash_table_lookup(folder->installed, file->path);
    char *mark =
        file->id ? g_strdup_printf("%" PRIu64, file->id) : g_strdup(file->dtype ? file->dtype->name : NULL);
    g_hash_table_replace(folder->prepared, g_strdup(file->path), mark);
    if (target->updating && (job->again || folder->in_place)) {
        /* A resume does not know which version the earlier mount published. */
        TmOwner owner = TM_OWNER_OTHER;
        if (!folder->in_place && !g_hash_table_contains(folder->installed, file->path) &&
            !find_owner(job, file->path, &owner, error))
            return false;
        if (owner == TM_OWNER_NOBODY || owner == TM_OWNER_US)
            return holds_the_same(job, file) || write_fresh(job, file, error);
        if (g_strcmp0(mark, before) == 0)
            return true;
        if (file->dtype && !before)
            return recast_config(job, file, error);
    }
    return claim_superseded(job, file, error) && write_fresh(job, file, error);
}

static bool drop_if_ours(const Job *job, const char *path, bool asked, GError **error)
{
    TmOwner owner = TM_OWNER_NOBODY;
    if (!(asked ? find_owner(job, path, &owner, error)
                : tm_claims_owner(job->folder->target->claims, path, &owner, error)))
        return false;
    if (owner == TM_OWNER_US)
        g_ptr_array_add(job->folder->stale, g_strdup(path));
    else if (asked && owner != TM_OWNER_NOBODY)
        g_ptr_array_add(job->notes, g_strdup_printf("%s: stays, as another program has written it", path));
    return true;
}

/* Lists our files that the new model has no use for. Another's file stays, and is refused if it has a
 * name that we need, or one that loaders would take for our model. */
static bool survey_folder(const Job *job, GError **error)
{
    TmModelFolder *folder = job->folder;
    const TmTarget *target = folder->target;
    if (!target->updating)
        return true;
    g_autoptr(GPtrArray) paths = tm_folder_checkpoint_files(target->path, error);
    for (guint i = 0; paths && i < paths->len; i++) {
        const char *path = paths->pdata[i];
        bool needed = g_hash_table_contains(folder->prepared, path);
        if (!needed && tm_model_takes(tm_layout_model(folder->layout), path))
            continue;
        if ((needed || any_names(folder, tm_shard_names_lead, path)) && !check_ours(job, path, error))
            return false;
        if (!needed && !drop_if_ours(job, path, false, error))
            return false;
    }
    return paths != NULL;
}

/* In place, the user's removal makes the source's own file ours to delete, once. */
static bool prepare_removal(const Job *job, const TmNewFile *file, GError **error)
{
    const char *path = file->path;
    TmModelFolder *folder = job->folder;
    bool known = g_strcmp0(g_hash_table_lookup(folder->installed, path), REMOVED) == 0;
    g_hash_table_replace(folder->prepared, g_strdup(path), g_strdup(REMOVED));
    return !folder->target->updating || known || drop_if_ours(job, path, true, error);
}

/* Lists the companions that the user has removed: the source's, and those that we had added. */
static bool survey_companions(const Job *job, const GArray *files, GError **error)
{
    const TmModelFolder *folder = job->folder;
    g_autoptr(GHashTable) settled = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < folder->source->shards->len; i++)
        g_hash_table_add(settled, tm_shard_path(tm_checkpoint_shard(folder->source, i)));
    for (guint i = 0; i < files->len; i++) {
        const TmNewFile *file = &g_array_index(files, TmNewFile, i);
        g_hash_table_add(settled, g_strdup(file->path));
        if (file->kind == TM_NEW_REMOVAL && !prepare_removal(job, file, error))
            return false;
    }
    g_autoptr(GList) claimed = folder->target->updating ? tm_claims_names(folder->target->claims) : NULL;
    for (const GList *path = claimed; path; path = path->next)
        if (!tm_is_checkpoint_name(path->data) && !g_hash_table_contains(settled, path->data) &&
            !g_hash_table_contains(tm_layout_model(folder->layout)->by_path, path->data) &&
            !drop_if_ours(job, path->data, false, error))
            return false;
    return true;
}

/* In place, a commit has replaced the source's own file for good, so taking the change back does nothing. */
static void note_withdrawals(const Job *job)
{
    const TmModelFolder *folder = job->folder;
    const GPtrArray *companions = tm_layout_model(folder->layout)->companions;
    for (guint i = 0; folder->in_place && i < companions->len; i++) {
        const char *path = ((const TmCompanion *)companions->pdata[i])->path;
        if (is_from_user(g_hash_table_lookup(folder->installed, path)) &&
            !is_from_user(g_hash_table_lookup(folder->prepared, path)))
            g_ptr_array_add(job->notes, g_strdup_printf("%s: stays as it was committed", path));
    }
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
    if (!tm_folder_stamp(job->next, NULL, false, stamp, error) ||
        (folder->target->updating &&
         !tm_folder_stamp(folder->target->path, superseded, false, &staying, error)))
        return false;
    *stamp += staying;
    return true;
}

bool tm_model_folder_prepare(TmModelFolder *folder, const GArray *files, bool again, GPtrArray *notes,
                             TmProgress *progress, uint64_t *stamp, GError **error)
{
    g_autofree char *next = tm_workdir_path(&folder->target->work, TM_SWAP_NEXT);
    if (mkdir(next, 0777) != 0)
        return tm_fail_errno(error, "cannot make %s", next);
    g_autoptr(GHashTable) changed = g_hash_table_new(NULL, NULL);
    Job job = {folder, next, again, notes, progress, changed, 0};
    g_hash_table_remove_all(folder->prepared);
    g_ptr_array_set_size(folder->fresh, 0);
    g_ptr_array_set_size(folder->stale, 0);
    for (guint i = 0; i < files->len; i++)
        if (g_array_index(files, TmNewFile, i).component)
            g_hash_table_insert(folder->prepared, g_strdup(g_array_index(files, TmNewFile, i).path), NULL);

    bool ok = survey_folder(&job, error) && survey_companions(&job, files, error);
    for (guint i = 0; ok && i < files->len; i++) {
        const TmNewFile *file = &g_array_index(files, TmNewFile, i);
        if (file->kind == TM_NEW_SHARD)
            ok = prepare_shard(&job, file, error);
        else if (file->kind != TM_NEW_REMOVAL)
            ok = file->kind == TM_NEW_INDEX ? prepare_index(&job, file, error)
                                            : prepare_companion(&job, file, error);
    }
    note_withdrawals(&job);
    return ok && tm_sync_parents(next, folder->fresh, error) && predict_stamp(&job, stamp, error);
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
