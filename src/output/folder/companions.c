#include "output/folder/companions.h"

#include "format/config.h"
#include "source/discover.h"

#include <inttypes.h>
#include <string.h>

#define REMOVED "removed"

/* Like tm_claims_owner, but the source's own file is ours while it is as we saw it. */
static bool find_owner(const TmFolderJob *job, const char *path, TmOwner *owner, GError **error)
{
    TmClaims *claims = job->folder->target->claims;
    return (!tm_claims_as_seen(claims, path) || tm_claims_take(claims, path, error)) &&
           tm_claims_owner(claims, path, owner, error);
}

/* The one there may have been edited since we read or wrote it. It keeps that, and is then not ours alone. */
static bool recast_config(const TmFolderJob *job, const TmNewFile *file, GError **error)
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
    return tm_job_write(job, &(TmNewFile){TM_NEW_EDIT, file->path, .text = text}, error) &&
           (!shared || tm_claims_share(claims, name, next, error));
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

bool tm_companion_prepare(const TmFolderJob *job, const TmNewFile *file, GError **error)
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
            return holds_the_same(job, file) || tm_job_write(job, file, error);
        if (g_strcmp0(mark, before) == 0)
            return true;
        if (file->dtype && !before)
            return recast_config(job, file, error);
    }
    return claim_superseded(job, file, error) && tm_job_write(job, file, error);
}

/* In place, the user's removal makes the source's own file ours to delete, once. */
static bool prepare_removal(const TmFolderJob *job, const TmNewFile *file, GError **error)
{
    const char *path = file->path;
    TmModelFolder *folder = job->folder;
    bool known = g_strcmp0(g_hash_table_lookup(folder->installed, path), REMOVED) == 0;
    g_hash_table_replace(folder->prepared, g_strdup(path), g_strdup(REMOVED));
    TmOwner owner = TM_OWNER_NOBODY;
    if (folder->target->updating && !known && !find_owner(job, path, &owner, error))
        return false;
    if (owner == TM_OWNER_US)
        g_ptr_array_add(folder->stale, g_strdup(path));
    else if (owner != TM_OWNER_NOBODY)
        g_ptr_array_add(job->notes, g_strdup_printf("%s: stays, as another program has written it", path));
    return true;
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
    g_autoptr(GList) claimed = folder->target->updating ? tm_claims_names(folder->target->claims) : NULL;
    for (const GList *path = claimed; path; path = path->next)
        if (!tm_is_checkpoint_name(path->data) && !g_hash_table_contains(settled, path->data) &&
            !g_hash_table_contains(tm_layout_model(folder->layout)->by_path, path->data) &&
            !tm_job_drop_if_ours(job, path->data, error))
            return false;
    return true;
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
