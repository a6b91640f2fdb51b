#include "output/folder/update.h"

#include "output/folder/survey.h"
#include "output/folder/swap.h"
#include "output/replace.h"

#include <string.h>

typedef struct {
    TmOutput *output;
    char *next;
    TmProgress *progress;
    bool *changed; /* by component: whether a shard of it is written */
    guint shards;  /* how many are */
} Job;

static bool any_names(const TmLayout *layout, bool (*test)(const TmShardNames *, const char *),
                      const char *path)
{
    for (guint i = 0; i < layout->source->components->len; i++)
        if (test(&layout->names[i], path))
            return true;
    return false;
}

/* What is ours already keeps its recipe and its checksum. */
static bool claim(const TmOutput *output, const char *path, bool companion, GError **error)
{
    TmOwner owner = TM_OWNER_NOBODY;
    return tm_manifest_owner(output->manifest, path, &owner, error) &&
           (owner <= TM_OWNER_US ||
            tm_manifest_take(output->manifest, path, (TmMaking){.companion = companion}, error));
}

bool tm_folder_claim(TmOutput *output, bool all, GError **error)
{
    const TmLayout *layout = output->layout;
    g_autoptr(GPtrArray) present = tm_folder_checkpoint_files(output->path, error);
    bool ok = present != NULL;
    for (guint i = 0; ok && i < present->len; i++)
        ok = !any_names(layout, all ? tm_shard_names_cover : tm_shard_names_lead, present->pdata[i]) ||
             claim(output, present->pdata[i], false, error);
    for (guint i = 0; ok && i < layout->source->shards->len; i++) {
        const TmShard *shard = tm_checkpoint_shard(layout->source, i);
        g_autofree char *path = output->in_place || shard->name ? tm_shard_path(shard) : NULL;
        g_autofree char *lead =
            output->in_place ? g_strconcat(shard->component->folder, shard->component->lead, NULL) : NULL;
        ok = (!path || claim(output, path, false, error)) && (!lead || claim(output, lead, false, error));
    }
    for (guint i = 0; ok && !output->published && i < layout->companions->len; i++)
        ok = claim(output, layout->companions->pdata[i], true, error);
    return ok;
}

/* A link that the folder replaces leads to files that stay. */
static bool find_owner(const TmOutput *output, const char *path, TmOwner *owner, GError **error)
{
    *owner = TM_OWNER_NOBODY;
    return !output->updating || tm_manifest_owner(output->manifest, path, owner, error);
}

static bool refuse(const TmOutput *output, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(output->path, name, NULL);
    bool unseen = output->in_place && g_hash_table_contains(output->layout->model->behind, name);
    return tm_fail(error, EEXIST, TM_NOT_OURS "%s", path,
                   unseen ? " (it is no companion, so the mount does not show it)" : "");
}

/* Lists our files that the new model has no use for. Another's is refused if loaders would take it for ours.
 */
static bool survey(TmOutput *output, const GPtrArray *files, GPtrArray *notes, GError **error)
{
    g_autoptr(GHashTable) needed = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < files->len; i++)
        g_hash_table_add(needed, ((TmNewFile *)files->pdata[i])->path);
    g_autoptr(GPtrArray) names = tm_manifest_names(output->manifest, false);
    for (guint i = 0; i < output->layout->companions->len; i++)
        g_ptr_array_add(names, g_strdup(output->layout->companions->pdata[i]));
    for (guint i = 0; i < output->layout->source->components->len; i++) {
        g_ptr_array_add(names, g_strdup(output->layout->names[i].lone));
        g_ptr_array_add(names, g_strdup(output->layout->names[i].index));
    }
    for (guint i = 0; i < names->len; i++) {
        char *name = names->pdata[i];
        TmOwner owner = TM_OWNER_NOBODY;
        if (g_hash_table_add(needed, name) && !find_owner(output, name, &owner, error))
            return false;
        if (owner > TM_OWNER_US && any_names(output->layout, tm_shard_names_lead, name))
            return refuse(output, name, error);
        if (owner == TM_OWNER_US)
            g_ptr_array_add(output->stale, g_strdup(name));
        if (owner > TM_OWNER_US)
            g_ptr_array_add(notes, g_strdup_printf("%s: stays, as another program has written it", name));
    }
    return true;
}

static bool holds_the_same(const TmOutput *output, const TmNewFile *file)
{
    enum { CHUNK = 16384 };
    char ours[CHUNK];
    char theirs[CHUNK];
    g_autofree char *path = g_build_filename(output->path, file->path, NULL);
    g_autoptr(TmFile) there = tm_file_open(path, NULL);
    bool same = there && tm_file_size(there) == file->image->size;
    for (uint64_t at = 0; same && at < file->image->size; at += CHUNK) {
        ssize_t count = tm_image_read(file->image, ours, CHUNK, at, NULL);
        same = count > 0 && tm_file_read(there, theirs, (size_t)count, at, NULL) &&
               memcmp(ours, theirs, (size_t)count) == 0;
    }
    return same;
}

/* Whether the file that is there will do. An index stays if its shards do, or if only one shard changes in
 * all: then the model loads at every moment. What the user wrote goes once, and others may then edit it. */
static bool may_stay(const Job *job, const TmNewFile *file, TmOwner owner)
{
    TmMaking made;
    bool known = tm_manifest_find(job->output->manifest, file->path, &made) && made.recipe == file->recipe;
    if (file->kind == TM_NEW_SHARD)
        return owner == TM_OWNER_US && (known || file->in_output);
    if (file->kind == TM_NEW_INDEX)
        return owner == TM_OWNER_US &&
               (!job->changed[file->component] || (job->shards == 1 && !job->output->stale->len)) &&
               holds_the_same(job->output, file);
    return owner != TM_OWNER_NOBODY &&
           (file->kind == TM_NEW_WRITTEN ? known : file->in_output && !file->recipe);
}

/* Fails if writing the file would lose another's work. A config that follows the weights keeps that. */
static bool take_over(const TmOutput *output, const TmNewFile *file, TmMaking *making, GError **error)
{
    if (file->kind == TM_NEW_UNTOUCHED && file->in_output) {
        making->recipe = TM_RECIPE_THEIRS;
        return tm_manifest_take(output->manifest, file->path, *making, error) &&
               tm_file_check(file->original, error) &&
               (tm_file_is_at_its_path(file->original) || refuse(output, file->path, error));
    }
    if (file->kind == TM_NEW_WRITTEN &&
        ((output->force && !output->published) || holds_the_same(output, file)))
        return tm_manifest_take(output->manifest, file->path, (TmMaking){.companion = true}, error);
    return refuse(output, file->path, error);
}

static bool prepare(Job *job, const TmNewFile *file, GError **error)
{
    TmOutput *output = job->output;
    TmOwner owner = TM_OWNER_NOBODY;
    if (!find_owner(output, file->path, &owner, error))
        return false;
    if (may_stay(job, file, owner)) {
        job->progress->total -= file->image->size;
        return true;
    }
    TmMaking making = {file->kind >= TM_NEW_WRITTEN, .recipe = file->recipe};
    if (owner > TM_OWNER_US && !take_over(output, file, &making, error))
        return false;
    if (file->kind == TM_NEW_SHARD) {
        job->changed[file->component] = true;
        job->shards++;
    }
    g_autofree char *path = g_build_filename(job->next, file->path, NULL);
    return tm_make_parents(job->next, file->path, tm_model_folder_readers, output->layout->model, error) &&
           tm_write_replacement(output, file, path, making, job->progress, error);
}

static bool predict_stamp(TmOutput *output, const char *next, GError **error)
{
    g_autoptr(GHashTable) superseded = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < output->fresh->len; i++)
        g_hash_table_add(superseded, output->fresh->pdata[i]);
    for (guint i = 0; i < output->stale->len; i++)
        g_hash_table_add(superseded, output->stale->pdata[i]);
    uint64_t staying = 0;
    if (!tm_folder_stamp(next, NULL, &output->next_stamp, error) ||
        (output->updating && !tm_folder_stamp(output->path, superseded, &staying, error)))
        return false;
    output->next_stamp += staying;
    return true;
}

bool tm_folder_prepare(TmOutput *output, const GPtrArray *files, GPtrArray *notes, TmProgress *progress,
                       GError **error)
{
    const TmCheckpoint *source = output->layout->source;
    g_autofree char *next = tm_workdir_path(&output->work, TM_SWAP_NEXT);
    if (mkdir(next, source->folder_readers) != 0)
        return tm_fail_errno(error, "cannot make %s", next);
    g_autofree bool *changed = g_new0(bool, source->components->len);
    Job job = {output, next, progress, changed, 0};
    bool ok = survey(output, files, notes, error);
    for (guint i = 0; ok && i < files->len; i++)
        ok = prepare(&job, files->pdata[i], error);
    return ok && tm_sync_parents(next, output->fresh, error) && predict_stamp(output, next, error);
}
