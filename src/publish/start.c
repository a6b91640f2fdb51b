#include "publish/start.h"

#include "source/open.h"
#include "stage/record.h"
#include "stage/replay.h"
#include "vfs/resume.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

bool tm_session_open_sources(TmVfs *vfs, const char *const *sources, GError **error)
{
    g_clear_pointer(&vfs->source, tm_checkpoint_free);
    /* Since the first mount, the output may have appeared in the source's folder. */
    const char *output =
        vfs->resumed && vfs->base.kind == TM_BASE_SOURCE ? tm_output_path(vfs->output) : NULL;
    vfs->source = tm_checkpoint_open_except(sources, vfs->config->salvage, output, error);
    return vfs->source && (!vfs->output || tm_checkpoint_require_single(vfs->source, error));
}

bool tm_session_erase(TmVfs *vfs, GError **error)
{
    const TmWorkdir *work = tm_output_workdir(vfs->output);
    g_autofree char *current = tm_workdir_path(work, TM_JOURNAL);
    g_autofree char *next = tm_workdir_path(work, TM_JOURNAL_NEXT);
    /* Closing it first would have a caching filesystem start to upload it. */
    bool removed = tm_remove_all(current, error) && tm_remove_all(next, error);
    tm_journal_close(&vfs->journal);
    /* No journal may outlast its blobs, not even across a power cut. */
    return removed && tm_sync_folder(work->path, error) && tm_workdir_empty(work, error);
}

static uint64_t hash_command(const TmVfs *vfs)
{
    g_autofree char *joined = g_strjoinv("\n", vfs->config->sources);
    return g_str_hash(joined);
}

static bool open_output_as_source(TmVfs *vfs, GError **error)
{
    return tm_session_open_sources(vfs, (const char *[]){tm_output_path(vfs->output), NULL}, error);
}

/* Decides what a new mount is based on. */
static bool choose_base(TmVfs *vfs, uint64_t stamp, GError **error)
{
    const TmVfsConfig *config = vfs->config;
    const TmOutput *output = vfs->output;
    bool exists = tm_output_exists(output);
    bool continued =
        !config->sources[0] && exists && (stamp || !tm_output_is_folder(output)) && !config->force;
    if (continued && !open_output_as_source(vfs, error))
        return tm_fail_prefix(error, "cannot continue the existing output (--force replaces it): ");
    bool in_place = false;
    if ((!continued && !tm_session_open_sources(vfs, (const char *const *)config->sources, error)) ||
        !tm_output_is_source(output, vfs->source, &in_place, error))
        return false;
    if (exists && !in_place && !config->force)
        return tm_fail(error, EEXIST, "%s exists and is not the source; use --force to replace it",
                       tm_output_path(output));
    if (in_place && config->salvage)
        return tm_fail(error, EINVAL, "--salvage would drop the rest of %s for good; choose another output",
                       tm_output_path(output));

    if (exists && !config->sources[0] && !in_place)
        tm_log(vfs, "warning: with --force and no source, the mount starts empty and will replace %s",
               tm_output_path(output));

    TmBaseKind kind = config->sources[0] ? TM_BASE_SOURCE : TM_BASE_NONE;
    vfs->base = (TmBase){
        .kind = in_place ? TM_BASE_OUTPUT : kind,
        .stamp = in_place ? stamp : tm_checkpoint_stamp(vfs->source),
        .command = hash_command(vfs),
        .tree = config->tree,
        .existed = exists,
        .output_stamp = stamp,
    };
    return true;
}

static bool start_afresh(TmVfs *vfs, uint64_t stamp, GError **error)
{
    if (!tm_session_erase(vfs, error) || !choose_base(vfs, stamp, error))
        return false;
    tm_tree_build(vfs);
    vfs->erasable = true;
    if (mkdir(vfs->staged, 0777) != 0)
        return tm_fail_errno(error, "cannot make %s", vfs->staged);
    if (!tm_record_begin(vfs, &vfs->base, &vfs->journal, error) || !tm_record_sync(vfs, error))
        return false;
    /* This rename also shows, before anything is staged, that publishing will be able to. */
    return (tm_record_promote(vfs, error) && tm_sync_parent(tm_output_workdir(vfs->output)->path, error)) ||
           tm_fail_prefix(error,
                          "cannot publish safely on the filesystem of %s: ", tm_output_path(vfs->output));
}

/* Leaves the journal closed if there is none. */
static bool open_journal(TmVfs *vfs, const char *name, uint64_t stamp, TmSurvey *survey, GError **error)
{
    g_autofree char *path = tm_workdir_path(tm_output_workdir(vfs->output), name);
    tm_journal_close(&vfs->journal);
    vfs->journal = (TmJournal){.fd = open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC)};
    if (vfs->journal.fd < 0)
        return errno == ENOENT || tm_fail_errno(error, "cannot open %s", path);
    return tm_replay_survey(&vfs->journal, stamp, survey, error);
}

/* A second journal takes over if the publish that it was written for took place. */
static bool find_journal(TmVfs *vfs, uint64_t stamp, TmSurvey *survey, GError **error)
{
    g_autoptr(GError) problem = NULL;
    if (open_journal(vfs, TM_JOURNAL_NEXT, stamp, survey, &problem)) {
        if (vfs->journal.fd >= 0 && survey->published && survey->base.stamp == stamp &&
            !tm_record_promote(vfs, error))
            return false;
    } else if (problem->code != EINVAL) {
        return tm_fail(error, problem->code, "%s", problem->message);
    }
    return open_journal(vfs, TM_JOURNAL, stamp, survey, error);
}

/* Opens what the journal is based on, if this command means the same and it is unchanged. */
static bool reopen_base(TmVfs *vfs, const TmSurvey *survey, uint64_t stamp, GError **error)
{
    const TmVfsConfig *config = vfs->config;
    const TmBase *base = &survey->base;
    char *const *sources = config->sources;
    if (base->tree != config->tree)
        return tm_fail(error, EINVAL, "they were made %s --tree", base->tree ? "with" : "without");
    bool same_command = !sources[0] || base->command == hash_command(vfs) ||
                        (!sources[1] && tm_same_file(sources[0], tm_output_path(vfs->output)));
    if (base->kind == TM_BASE_SOURCE ? !sources[0] : !same_command)
        return tm_fail(error, EINVAL, "they were made with another source");

    if (base->kind == TM_BASE_OUTPUT)
        return base->stamp == stamp ? open_output_as_source(vfs, error)
                                    : tm_fail(error, ESTALE, "the source has changed since");
    if (!tm_session_open_sources(
            vfs, base->kind == TM_BASE_SOURCE ? (const char *const *)sources : (const char *[]){NULL}, error))
        return false;
    if (tm_checkpoint_stamp(vfs->source) != base->stamp)
        return tm_fail(error, ESTALE, "the source has changed since, or is another");
    if (stamp && stamp != base->output_stamp && !survey->published && !config->force)
        return tm_fail(error, EEXIST, "another program has written the output since (--force replaces it)");
    return true;
}

static bool resume(TmVfs *vfs, const TmSurvey *survey, uint64_t stamp, GError **error)
{
    vfs->resumed = true;
    vfs->base = survey->base;
    if (!reopen_base(vfs, survey, stamp, error))
        return false;
    vfs->base.output_stamp = stamp;
    vfs->has_published = survey->published;
    vfs->unsynced = survey->unsynced;
    tm_tree_build(vfs);
    return tm_resume(vfs, survey->damaged, error);
}

/* In place, nothing is written until something changes, unless the options ask for it. */
static bool starts_in_sync(const TmVfs *vfs)
{
    const TmDtype *cast = vfs->config->cast.to;
    for (guint i = 0; cast && i < vfs->source->tensors->len; i++) {
        const TmDtype *type = tm_checkpoint_tensor(vfs->source, i)->dtype;
        if (tm_dtype_castable(type) && type != cast)
            return false;
    }
    return vfs->base.kind == TM_BASE_OUTPUT && !vfs->config->max_shard_size;
}

static bool refuse_to_resume(const TmVfs *vfs, const GError *cause, GError **error)
{
    return tm_fail(error, cause->code,
                   "cannot resume the unpublished changes to %s: %s. The staged files are in %s; "
                   "remove %s to start afresh",
                   tm_output_path(vfs->output), cause->message, vfs->staged,
                   tm_output_workdir(vfs->output)->path);
}

bool tm_session_open(TmVfs *vfs, GError **error)
{
    vfs->output = tm_output_open(vfs->config->output, vfs->config->max_shard_size, error);
    uint64_t stamp = 0;
    if (!vfs->output || !tm_output_stamp(vfs->output, &stamp, error))
        return false;
    vfs->staged = tm_workdir_path(tm_output_workdir(vfs->output), TM_STAGED);

    g_autoptr(GError) cause = NULL;
    TmSurvey survey = {0};
    if (!find_journal(vfs, stamp, &survey, &cause))
        return refuse_to_resume(vfs, cause, error);
    if (vfs->journal.fd < 0 || !(survey.has_changes || survey.damaged) || survey.concluded) {
        if (!start_afresh(vfs, stamp, error))
            return false;
    } else if (!resume(vfs, &survey, stamp, &cause)) {
        return refuse_to_resume(vfs, cause, error);
    }
    vfs->in_sync = starts_in_sync(vfs);
    if (!tm_output_follow(vfs->output, vfs->source, vfs->base.kind == TM_BASE_OUTPUT, error))
        return false;
    if (vfs->has_published)
        tm_output_own(vfs->output);
    return true;
}
