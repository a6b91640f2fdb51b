#include "stage/stage.h"

#include "stage/rescue.h"

#include <fcntl.h>
#include <unistd.h>

#define BLOBS "staged"

TmStage *tm_stage_new(const TmWorkdir *work, const char *output)
{
    TmStage *stage = g_new(TmStage, 1);
    *stage = (TmStage){work, output, tm_blobs_at(tm_workdir_path(work, BLOBS)), .journal.fd = -1,
                       .sync_lock = PTHREAD_MUTEX_INITIALIZER};
    return stage;
}

void tm_stage_free(TmStage *stage)
{
    g_strfreev(stage->pins);
    tm_journal_close(&stage->journal);
    tm_blobs_clear(&stage->blobs);
    g_free(stage);
}

bool tm_stage_exists(const TmWorkdir *work)
{
    g_autofree char *path = tm_workdir_path(work, TM_JOURNAL);
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

/* Leaves the journal closed if there is none. */
static bool open_journal(TmStage *stage, const char *name, TmSurvey *survey, GError **error)
{
    g_autofree char *path = tm_workdir_path(stage->work, name);
    tm_journal_close(&stage->journal);
    tm_survey_clear(survey);
    stage->journal = (TmJournal){.fd = open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC)};
    if (stage->journal.fd < 0)
        return errno == ENOENT || tm_fail_errno(error, "cannot open %s", path);
    return tm_survey(&stage->journal, survey, error);
}

/* The next journal takes over if the publish that it was written for took place. */
static bool choose_journal(TmStage *stage, TmSurvey *survey, GError **error)
{
    g_autoptr(GError) problem = NULL;
    if (open_journal(stage, TM_NEXT_JOURNAL, survey, &problem)) {
        if (survey->published && survey->base.stamp == survey->stamp && !tm_next_promote(stage, error))
            return false;
    } else if (problem->code != EINVAL) {
        return tm_fail(error, problem->code, "%s", problem->message);
    }
    return open_journal(stage, TM_JOURNAL, survey, error);
}

bool tm_stage_reopen(TmStage *stage, TmSurvey *survey, GError **error)
{
    bool ok = stage->journal.fd >= 0 ? tm_survey(&stage->journal, survey, error)
                                     : choose_journal(stage, survey, error);
    stage->unsynced = survey->unsynced;
    return ok;
}

bool tm_stage_find_payload(TmStage *stage, TmBlob *blob, int fd, uint64_t *size, GError **error)
{
    TmStub *stub = NULL;
    if (blob->stub)
        *size = blob->size;
    else if (!tm_stub_load(&stage->blobs.piles, fd, tm_file_path(blob->file), blob->number, &stub, size,
                           error))
        return false;
    return !stub || tm_blob_attach(blob, stub);
}

static bool rescue_orphan(TmStage *stage, const char *path, const char *name, GError **error)
{
    g_auto(TmFd) fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return tm_fail_errno(error, "cannot open %s", path);
    TmStub *stub = NULL;
    uint64_t size = 0;
    bool ok =
        tm_stub_load(&stage->blobs.piles, fd, path, g_ascii_strtoull(name, NULL, 10), &stub, &size, error) &&
        (!stub || tm_stub_restore(stub, size, path, error));
    if (stub) {
        tm_slot_free(stub->slot, false);
        tm_stub_free(stub);
    }
    return ok && tm_rescue(stage->output, path, name, S_IRWXU, error);
}

/* A file that no record names is the start of a call that never returned, unless records were lost. */
bool tm_stage_sweep(TmStage *stage, GHashTable *named, bool damaged, TmLog *log, GError **error)
{
    g_autoptr(GPtrArray) names = tm_list_folder(stage->blobs.folder, error);
    g_autofree char *kept_in = tm_rescue_folder(stage->output);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        if (g_hash_table_contains(named, name) || tm_is_pile_name(name))
            continue;
        g_autofree char *path = g_build_filename(stage->blobs.folder, name, NULL);
        if (!(damaged ? rescue_orphan(stage, path, name, error) : tm_remove_all(path, error)))
            return false;
        if (damaged)
            tm_log(log, "the journal lost its end, and with it the name of %s, which is kept in %s/", name,
                   kept_in);
    }
    if (names && ftruncate(stage->journal.fd, (off_t)stage->journal.end) != 0)
        return tm_fail_errno(error, "cannot repair the journal");
    /* Appending nothing takes back the space that it holds ahead. */
    return names && tm_journal_append(&stage->journal, &(GString){0}, error);
}

bool tm_stage_erase(TmStage *stage, GError **error)
{
    g_autofree char *current = tm_workdir_path(stage->work, TM_JOURNAL);
    g_autofree char *next = tm_workdir_path(stage->work, TM_NEXT_JOURNAL);
    /* Closing it first would have a caching filesystem start to upload it. */
    bool removed = tm_remove_all(current, error) && tm_remove_all(next, error);
    tm_journal_close(&stage->journal);
    tm_blobs_unwatch(&stage->blobs);
    stage->unsynced = false;
    /* No journal may outlast its blobs, not even across a power cut. */
    return removed && tm_sync_folder(stage->work->path, error) && tm_workdir_empty(stage->work, error);
}

/* The last one may have been adopted though it could not be promoted. */
static bool free_next_name(TmStage *stage, GError **error)
{
    g_autofree char *next = tm_workdir_path(stage->work, TM_NEXT_JOURNAL);
    struct stat named;
    struct stat in_use;
    if (stat(next, &named) != 0)
        return errno == ENOENT || tm_fail_errno(error, "%s", next);
    if (fstat(stage->journal.fd, &in_use) != 0)
        return tm_fail_errno(error, "cannot read the journal");
    return named.st_ino != in_use.st_ino || tm_next_promote(stage, error);
}

bool tm_next_begin(TmStage *stage, const GString *lines, TmJournal *next, GError **error)
{
    g_autofree char *path = tm_workdir_path(stage->work, TM_NEXT_JOURNAL);
    if (stage->journal.fd >= 0 && !free_next_name(stage, error))
        return false;
    *next = (TmJournal){.fd = tm_create(path, 0600, error)};
    return next->fd >= 0 && tm_journal_append(next, lines, error);
}

bool tm_stage_begin(TmStage *stage, char *const *manifest, GError **error)
{
    if (mkdir(stage->blobs.folder, 0777) != 0)
        return tm_fail_errno(error, "cannot make %s", stage->blobs.folder);
    g_autoptr(GString) lines = tm_record_base(g_string_new(NULL), &stage->base, stage->pins);
    if (*manifest)
        tm_record(lines, "manifest", manifest);
    if (!tm_next_begin(stage, lines, &stage->journal, error) || !tm_journal_sync(&stage->journal, error))
        return false;
    /* This rename also shows, before anything is staged, that publishing will be able to. */
    return (tm_next_promote(stage, error) && tm_sync_parent(stage->work->path, error)) ||
           tm_fail_prefix(error, "cannot publish safely on the filesystem of %s: ", stage->output);
}

bool tm_stage_sync(TmStage *stage, pthread_mutex_t *lock, GError **error)
{
    /* A publish may switch journals while the lock is released. */
    g_auto(TmJournal) journal = stage->journal;
    journal.fd = fcntl(journal.fd, F_DUPFD_CLOEXEC, 0);
    if (journal.fd < 0)
        return tm_fail_errno(error, "cannot sync the journal");
    GSList *waiting = g_steal_pointer(&stage->blobs.waiting);
    stage->blobs.waiting_bytes = 0;
    pthread_mutex_unlock(lock);
    pthread_mutex_lock(&stage->sync_lock);
    bool ok = (!stage->doubtful || tm_journal_rewrite(&journal, error)) && tm_journal_sync(&journal, error);
    stage->doubtful = !ok;
    pthread_mutex_unlock(&stage->sync_lock);
    pthread_mutex_lock(lock);
    GSList **list = ok ? &stage->blobs.doomed : &stage->blobs.waiting;
    *list = g_slist_concat(waiting, *list);
    return ok;
}

bool tm_stage_declare(TmStage *stage, TmBlob *blob, TmBlobState state, GError **error)
{
    g_autoptr(GString) lines = g_string_new(NULL);
    TmBlobState before = blob->state;
    blob->state = state;
    bool ok = tm_journal_append(&stage->journal, tm_record_blob(lines, blob), error);
    if (!ok && state != TM_BLOB_DAMAGED)
        blob->state = before;
    return ok;
}

bool tm_stage_catch_up(TmStage *stage, GError **error)
{
    if (!stage->unsynced)
        return true;
    if (!tm_sync_filesystem(stage->blobs.folder, error))
        return false;
    g_autoptr(GString) lines = g_string_new(NULL);
    stage->unsynced = !tm_journal_append(&stage->journal, tm_record(lines, "synced", NULL), error);
    return !stage->unsynced;
}

bool tm_next_promote(const TmStage *stage, GError **error)
{
    g_autofree char *next = tm_workdir_path(stage->work, TM_NEXT_JOURNAL);
    g_autofree char *current = tm_workdir_path(stage->work, TM_JOURNAL);
    return tm_rename(next, current, error) && tm_sync_folder(stage->work->path, error);
}
