#include "publish/start.h"

#include "publish/in_place.h"
#include "source/discover.h"
#include "source/open.h"
#include "vfs/durable/migrate.h"
#include "vfs/durable/recorder.h"
#include "vfs/durable/resume.h"

/* In place of any that are open. */
static bool open_sources(TmStart *start, const char *const *sources, GError **error)
{
    g_clear_pointer(&start->source, tm_checkpoint_free);
    /* Since the first mount, the output may have appeared in the source's folder. */
    const char *output =
        start->resumed && start->base.kind == TM_BASE_SOURCE ? tm_output_path(start->output) : NULL;
    start->source = tm_checkpoint_open_except(sources, start->config->opening, output, error);
    return start->source && (!start->output || tm_output_is_folder(start->output) ||
                             tm_checkpoint_require_single(start->source, error));
}

static uint64_t hash_command(const TmStart *start)
{
    g_autofree char *joined = g_strjoinv("\n", start->config->sources);
    return g_str_hash(joined);
}

/* Of the options that decide which tensors the source has. */
static uint64_t hash_choices(const TmConfig *config)
{
    return tm_selection_hash(config->selection) + config->opening.dequantize;
}

static bool open_output_as_source(TmStart *start, GError **error)
{
    return open_sources(start, (const char *[]){tm_output_path(start->output), NULL}, error);
}

/* Decides what a new mount is based on. With `continued`, that is the output in any case. */
static bool choose_base(TmStart *start, uint64_t stamp, bool continued, GError **error)
{
    const TmConfig *config = start->config;
    const TmOutput *output = start->output;
    bool exists = tm_output_exists(output);
    continued |= !config->sources[0] && exists && (stamp || !tm_output_is_folder(output)) && !config->force;
    if (continued && !open_output_as_source(start, error))
        return tm_fail_prefix(error, "cannot continue the existing output (--force replaces it): ");
    bool in_place = false;
    if ((!continued && !open_sources(start, (const char *const *)config->sources, error)) ||
        !tm_output_is_source(output, start->source, &in_place, error))
        return false;
    if (!start->resumed && (!tm_output_admit(output, start->source, error) ||
                            (in_place && !tm_in_place_check_options(config, error))))
        return false;
    if (exists && !in_place && !config->force)
        return tm_fail(error, EEXIST, "%s exists and is not the source; use --force to replace it",
                       tm_output_path(output));
    if (in_place && config->opening.salvage && !start->resumed)
        return tm_fail(error, EINVAL, "--salvage would drop the rest of %s for good; choose another output",
                       tm_output_path(output));

    if (exists && !config->sources[0] && !in_place)
        tm_log(start->log, "warning: with --force and no source, the mount starts empty and will replace %s",
               tm_output_path(output));

    TmBaseKind kind = config->sources[0] ? TM_BASE_SOURCE : TM_BASE_NONE;
    start->base = (TmBase){
        .kind = in_place ? TM_BASE_OUTPUT : kind,
        .stamp = in_place ? stamp : tm_checkpoint_stamp(start->source),
        .command = hash_command(start),
        .tree = config->tree,
        .selection = hash_choices(config),
        .existed = exists,
        .output_stamp = stamp,
    };
    return tm_checkpoint_sample(start->source, &start->base.sample, error);
}

/* A mount that starts empty has no names yet. */
static bool check_casts(const TmStart *start, const char *const *names, GError **error)
{
    guint count = start->source->tensors->len;
    if (!start->config->casts || start->resumed || count == 0)
        return true;
    g_autofree const char **own = names ? NULL : g_new(const char *, count);
    for (guint i = 0; own && i < count; i++)
        own[i] = tm_checkpoint_tensor(start->source, i)->name;
    return tm_casts_check(start->config->casts, names ? names : own, count, error);
}

/* With an output the source stays whole, so that choosing and renaming are changes like any other. */
static bool build_tree(TmStart *start, bool select, GError **error)
{
    const TmConfig *config = start->config;
    g_autofree const char **names = NULL;
    if (select && config->selection) {
        bool ok = start->output
                      ? (names = tm_selection_names(config->selection, start->source, error)) != NULL
                      : tm_selection_apply(config->selection, start->source, error);
        if (!ok || !tm_selection_check(config->selection, error))
            return false;
    }
    if (!check_casts(start, names, error) ||
        (!start->resumed && !tm_checkpoint_check_keys(start->source, config->opening, error)))
        return false;
    const TmVfsConfig shown = {config->style, config->tree, tm_casts_keep(config->casts, true),
                               start->output ? tm_output_model(start->output) : NULL, names};
    start->vfs = tm_vfs_new(&shown, start->source, start->stage, start->log, error);
    return start->vfs != NULL;
}

/* With `take_over` or --force, what is in the output's way now is ours to replace. */
static bool follow_source(TmStart *start, bool take_over, GError **error)
{
    bool in_place = start->base.kind == TM_BASE_OUTPUT;
    bool all = start->config->force || (take_over && !in_place);
    if (!tm_output_follow(start->output, start->source, in_place, error) ||
        (!start->resumed && !tm_model_check_globs(tm_output_model(start->output), error)) ||
        ((all || take_over) && !tm_output_claim(start->output, all, error)))
        return false;
    g_autoptr(GPtrArray) advice =
        tm_output_advice(start->output, start->source, in_place, tm_casts_convert(start->config->casts));
    for (guint i = 0; i < advice->len; i++)
        tm_log(start->log, "%s", (char *)advice->pdata[i]);
    g_autoptr(GString) missing = g_string_new(NULL);
    tm_layout_missing(tm_output_layout(start->output), NULL, missing);
    g_auto(GStrv) lines = g_strsplit(g_strchomp(missing->str), "\n", 0);
    for (char **line = lines; *line; line++)
        tm_log(start->log, "warning: %s", *line);
    return true;
}

static bool start_afresh(TmStart *start, uint64_t stamp, bool continued, GError **error)
{
    if (!tm_stage_erase(start->stage, error) || !choose_base(start, stamp, continued, error))
        return false;
    if (!follow_source(start, start->base.kind == TM_BASE_OUTPUT, error) ||
        !build_tree(start, !continued, error))
        return false;
    start->fresh = true;
    g_auto(GStrv) claims = tm_claims_list(tm_output_claims(start->output));
    /* The selection is in the output already, so a later resume must not make it again. */
    return tm_stage_begin(start->stage, &start->base, claims, error) &&
           (!continued || !start->config->selection ||
            tm_recorder_tree(start->vfs, &start->vfs->aliases, tm_stage_journal(start->stage), error));
}

/* Whether the one source is the output, or its index. */
static bool names_output(const TmStart *start)
{
    char *const *sources = start->config->sources;
    g_autofree char *name = g_path_get_basename(sources[0]);
    g_autofree char *place = tm_is_index_name(name) ? g_path_get_dirname(sources[0]) : g_strdup(sources[0]);
    return !sources[1] && tm_same_file(place, tm_output_path(start->output));
}

/* Opens what the journal is based on, if this command means the same and it is unchanged. */
static bool reopen_base(TmStart *start, const TmSurvey *survey, GError **error)
{
    const TmConfig *config = start->config;
    uint64_t stamp = survey->stamp;
    const TmBase *base = &survey->base;
    char *const *sources = config->sources;
    if (base->tree != config->tree)
        return tm_fail(error, EINVAL, "they were made %s --tree", base->tree ? "with" : "without");
    if (base->selection != hash_choices(config))
        return tm_fail(error, EINVAL,
                       "they were made with other --include, --exclude, --rename or --dequantize options");
    bool same_command = !sources[0] || base->command == hash_command(start) || names_output(start);
    if (base->kind == TM_BASE_SOURCE ? !sources[0] : !same_command)
        return tm_fail(error, EINVAL, "they were made with another source");

    if (base->kind == TM_BASE_OUTPUT && base->stamp != stamp)
        return tm_fail(error, ESTALE, "the source has changed since");
    if (base->kind == TM_BASE_OUTPUT)
        return open_output_as_source(start, error) &&
               tm_checkpoint_sample(start->source, &start->base.sample, error) &&
               (survey->version == 1 || tm_output_holds_ours(start->output, start->source, error));
    if (!open_sources(start,
                      base->kind == TM_BASE_SOURCE ? (const char *const *)sources : (const char *[]){NULL},
                      error))
        return false;
    if (!tm_checkpoint_sample(start->source, &start->base.sample, error))
        return false;
    if (tm_checkpoint_stamp(start->source) != base->stamp ||
        (survey->version > 1 && start->base.sample != base->sample))
        return tm_fail(error, ESTALE, "the source has changed since, or is another");
    if (stamp && stamp != base->output_stamp && !survey->published && !config->force)
        return tm_fail(error, EEXIST, "another program has written the output since (--force replaces it)");
    return true;
}

/* Replaces a journal of an earlier version with one that says the same. */
static bool upgrade(TmStart *start, GError **error)
{
    TmVfs *vfs = start->vfs;
    g_auto(TmJournal) draft = {.fd = -1};
    g_autoptr(GString) lines = g_string_new(NULL);
    g_auto(GStrv) claims = tm_claims_list(tm_output_claims(start->output));
    if (start->published)
        tm_record_publish(lines, start->base.output_stamp, true);
    if (!tm_draft_begin(start->stage, &start->base, claims, &draft, error) ||
        !tm_recorder_tree(vfs, &vfs->aliases, &draft, error) || !tm_journal_append(&draft, lines, error) ||
        !tm_draft_sync(start->stage, &draft, error) || !tm_draft_promote(start->stage, error))
        return false;
    tm_draft_adopt(start->stage, &draft, true);
    return true;
}

static bool resume(TmStart *start, const TmSurvey *survey, uint64_t stamp, GError **error)
{
    start->resumed = true;
    start->base = survey->base;
    for (guint i = 0; i < survey->claims->len; i++)
        tm_claims_restore(tm_output_claims(start->output), survey->claims->pdata[i]);
    if (!reopen_base(start, survey, error))
        return false;
    start->base.output_stamp = stamp;
    if (start->base.kind == TM_BASE_OUTPUT)
        start->base.stamp = stamp;
    start->published = survey->published;
    /* Version 1 has no claims, but its stamps have shown that the output is as it left it. */

    if (!follow_source(start, survey->version == 1, error) || !build_tree(start, !survey->cleared, error) ||
        !tm_resume(start->vfs, survey, error) ||
        (survey->version < TM_WORK_VERSION && !(tm_migrate(start->vfs, error) && upgrade(start, error))))
        return false;
    if (start->published)
        tm_output_resume(start->output);
    tm_blobs_reap(tm_stage_blobs(start->stage));
    tm_log(start->log, "resumed the changes of an earlier mount from %s",
           tm_output_workdir(start->output)->path);
    return true;
}

static bool refuse_to_resume(const TmStart *start, const GError *cause, GError **error)
{
    return tm_fail(error, cause->code,
                   "cannot resume the unpublished changes to %s: %s. The staged files are in %s; "
                   "remove %s to start afresh",
                   tm_output_path(start->output), cause->message,
                   tm_blobs_folder(tm_stage_blobs(start->stage)), tm_output_workdir(start->output)->path);
}

/* The earlier mount had published all, and only its staged files are in doubt. */
static bool continue_from_output(TmStart *start, const TmSurvey *survey, uint64_t stamp, GError **error)
{
    g_clear_pointer(&start->vfs, tm_vfs_free);
    start->base = (TmBase){0};
    start->published = false;
    start->resumed =
        survey->base.command == hash_command(start) && survey->base.selection == hash_choices(start->config);
    if (!tm_sync_parent(tm_output_path(start->output), error) ||
        !start_afresh(start, stamp, start->resumed, error))
        return false;
    if (start->resumed)
        tm_log(start->log, "resumed from %s itself, as an earlier mount had published all its changes",
               tm_output_path(start->output));
    return true;
}

static bool start_writable(TmStart *start, GError **error)
{
    start->output = tm_output_open(start->config->output, start->config->layout, start->config->force, error);
    TmStamps stamps = {0};
    if (!start->output || !tm_output_stamp(start->output, &stamps.now, error) ||
        !tm_output_stamp_v1(start->output, &stamps.v1, error))
        return false;
    start->stage = tm_stage_new(tm_output_workdir(start->output), tm_output_path(start->output));

    g_autoptr(GError) cause = NULL;
    g_auto(TmSurvey) survey = {0};
    if (!tm_stage_reopen(start->stage, stamps, &survey, &cause))
        return refuse_to_resume(start, cause, error);
    if (!survey.has_changes && !survey.damaged)
        return start_afresh(start, stamps.now, false, error);
    if (resume(start, &survey, stamps.now, &cause))
        return true;
    return survey.concluded ? continue_from_output(start, &survey, stamps.now, error)
                            : refuse_to_resume(start, cause, error);
}

bool tm_start(TmStart *start, GError **error)
{
    if (start->config->output)
        return start_writable(start, error);
    if (!open_sources(start, (const char *const *)start->config->sources, error))
        return false;
    start->fit = tm_fit_new(start->source);
    return build_tree(start, true, error);
}
