#include "output/folder/companions.h"

#include "format/config.h"
#include "format/text.h"
#include "source/discover.h"

#include <inttypes.h>
#include <string.h>

#define REMOVED "removed"

typedef struct {
    TmOwner owner;
    TmLabel label; /* if it is ours */
} Present;

/* Whose a companion in the output is. The source's own is ours while it is as we saw it, and one that holds
 * another's edits never is. */
static bool find_owner(const TmFolderJob *job, const char *path, Present *present, GError **error)
{
    TmClaims *claims = job->folder->output->claims;
    if ((tm_claims_as_seen(claims, path) && !tm_claims_take(claims, path, error)) ||
        !tm_claims_owner(claims, path, &present->owner, error))
        return false;
    present->label = present->owner == TM_OWNER_US ? tm_claims_label(claims, path) : TM_LABEL_MOUNT;
    if (present->label == TM_LABEL_SHARED)
        present->owner = TM_OWNER_OTHER;
    return true;
}

/* What a config that follows the weights is to name, as one text; or NULL for any other companion. */
static char *following(const TmNewFile *file)
{
    return file->dtype || file->lead
               ? g_strconcat(file->dtype ? file->dtype->name : "", " ", file->lead, NULL)
               : NULL;
}

/* Makes the config that is there follow, which keeps any edits. */
static bool recast_config(const TmFolderJob *job, const TmNewFile *file, bool ours, GError **error)
{
    const TmOutput *output = job->folder->output;
    g_autofree char *path = g_build_filename(output->path, file->path, NULL);
    g_autoptr(GBytes) present = ours || tm_claims_share(output->claims, file->path, error)
                                    ? tm_read_whole(path, TM_MAX_CONFIG, "too large for a config", error)
                                    : NULL;
    GString *edited = present && file->dtype ? tm_config_set_dtype(present, file->dtype) : NULL;
    g_autoptr(GBytes) cast = edited ? g_string_free_to_bytes(edited) : NULL;
    edited = present && file->lead ? tm_config_set_weights(cast ? cast : present, file->lead) : NULL;
    g_autoptr(GBytes) text = edited ? g_string_free_to_bytes(edited) : g_steal_pointer(&cast);
    if (!text)
        return present != NULL;
    return tm_job_write(job, &(TmNewFile){TM_NEW_EDIT, file->path, .text = text, .readers = file->readers},
                        ours ? TM_LABEL_CAST : TM_LABEL_SHARED, error);
}

static bool holds_the_same(const TmFolderJob *job, const TmNewFile *file)
{
    TmRange range = file->range;
    if (file->text)
        return tm_job_holds_text(job, file->path, file->text);
    if (!range.file || range.size > TM_MAX_CONFIG)
        return false;
    g_autoptr(GBytes) text = tm_file_read_bytes(range.file, range.size, range.offset, NULL);
    return text && tm_job_holds_text(job, file->path, text);
}

/* Claims the file that a companion replaces, and fails if that would lose another's work. */
static bool claim_superseded(const TmFolderJob *job, const TmNewFile *file, GError **error)
{
    const TmOutput *output = job->folder->output;
    if (file->id && ((output->force && !job->again) || holds_the_same(job, file)))
        return tm_claims_take(output->claims, file->path, error);
    Present present = {0};
    g_autofree char *path = g_build_filename(output->path, file->path, NULL);
    if (output->updating && !find_owner(job, file->path, &present, error))
        return false;
    bool unseen = job->folder->in_place &&
                  g_hash_table_contains(tm_layout_model(job->folder->layout)->behind, file->path);
    return present.owner != TM_OWNER_OTHER ||
           tm_fail(error, EEXIST, TM_NOT_OURS "%s", path,
                   unseen ? " (it is no companion, so the mount does not show it)" : "");
}

/* The signature of a companion is the number of what the user wrote, REMOVED, what it follows, or NULL. */
static bool is_from_user(const char *mark)
{
    return mark && (g_ascii_isdigit(*mark) || strcmp(mark, REMOVED) == 0);
}

static bool write_companion(const TmFolderJob *job, const TmNewFile *file, GError **error)
{
    TmLabel from_source = file->dtype || file->lead ? TM_LABEL_CAST : TM_LABEL_COPY;
    return tm_job_write(job, file, file->id ? TM_LABEL_MOUNT : from_source, error);
}

/* The source's companion returns only where the output has a change of ours that no longer holds. After a
 * resume, only its label tells what was published. */
static bool revisit(const TmFolderJob *job, const TmNewFile *file, GError **error)
{
    const TmModelFolder *folder = job->folder;
    gpointer before = NULL;
    bool known = g_hash_table_lookup_extended(folder->installed, file->path, NULL, &before);
    g_autofree char *follows = following(file);
    Present present = {0};
    if (!find_owner(job, file->path, &present, error))
        return false;
    if (present.owner == TM_OWNER_NOBODY)
        return (known && !is_from_user(before)) || write_companion(job, file, error);
    if (present.owner == TM_OWNER_US && !folder->in_place) {
        if (follows && g_strcmp0(before, follows) == 0)
            return true;
        if (present.label == TM_LABEL_MOUNT || (present.label == TM_LABEL_CAST && !file->dtype))
            return holds_the_same(job, file) || write_companion(job, file, error);
    }
    return !follows || recast_config(job, file, present.owner == TM_OWNER_US, error);
}

bool tm_companion_prepare(const TmFolderJob *job, const TmNewFile *file, GError **error)
{
    TmModelFolder *folder = job->folder;
    gpointer before = NULL;
    bool known = g_hash_table_lookup_extended(folder->installed, file->path, NULL, &before);
    char *mark = file->id ? g_strdup_printf("%" PRIu64, file->id) : following(file);
    g_hash_table_replace(folder->prepared, g_strdup(file->path), mark);
    if (folder->output->updating && (job->again || folder->in_place)) {
        if (known && !file->dtype && !file->lead && g_strcmp0(mark, before) == 0)
            return true;
        if (!file->id)
            return revisit(job, file, error);
    }
    return claim_superseded(job, file, error) && write_companion(job, file, error);
}

/* In place, the user's removal makes the source's own file ours to delete, once. */
static bool prepare_removal(const TmFolderJob *job, const TmNewFile *file, GError **error)
{
    const char *path = file->path;
    TmModelFolder *folder = job->folder;
    bool known = g_strcmp0(g_hash_table_lookup(folder->installed, path), REMOVED) == 0;
    g_hash_table_replace(folder->prepared, g_strdup(path), g_strdup(REMOVED));
    Present present = {0};
    if (folder->output->updating && !known && !find_owner(job, path, &present, error))
        return false;
    if (present.owner == TM_OWNER_US)
        g_ptr_array_add(folder->stale, g_strdup(path));
    else if (present.owner == TM_OWNER_OTHER)
        g_ptr_array_add(job->notes, g_strdup_printf("%s: stays, as another program has written it", path));
    return true;
}

/* In place that need be no companion now: an earlier mount may have been asked to take it. */
static bool is_the_sources(const TmModelFolder *folder, const char *path)
{
    const TmModel *model = tm_layout_model(folder->layout);
    return folder->in_place ? tm_model_has(model, path) : g_hash_table_contains(model->by_path, path);
}

bool tm_companions_survey(const TmFolderJob *job, const GArray *files, GError **error)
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
    g_autoptr(GList) claimed = folder->output->updating ? tm_claims_names(folder->output->claims) : NULL;
    for (const GList *path = claimed; path; path = path->next)
        if (!tm_is_checkpoint_name(path->data) && !g_hash_table_contains(settled, path->data) &&
            !is_the_sources(folder, path->data) &&
            tm_claims_label(folder->output->claims, path->data) == TM_LABEL_MOUNT &&
            !tm_job_drop_if_ours(job, path->data, error))
            return false;
    return true;
}

void tm_companions_note_remains(const TmFolderJob *job)
{
    const TmModelFolder *folder = job->folder;
    const GPtrArray *behind = tm_layout_model(folder->layout)->left_behind;
    g_autoptr(GPtrArray) there = g_ptr_array_new();
    for (guint i = 0; folder->output->updating && !folder->in_place && i < behind->len; i++) {
        g_autofree char *path = g_build_filename(folder->output->path, behind->pdata[i], NULL);
        if (!g_hash_table_contains(folder->prepared, behind->pdata[i]) &&
            g_file_test(path, G_FILE_TEST_EXISTS))
            g_ptr_array_add(there, behind->pdata[i]);
    }
    g_autofree char *list = tm_list_text_up_to(there, G_MAXUINT);
    if (there->len)
        g_ptr_array_add(job->notes,
                        g_strconcat("but the output already had these, and keeps them: ", list, NULL));
}

void tm_companions_note_withdrawals(const TmFolderJob *job)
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
