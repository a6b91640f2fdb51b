#include "publish/start.h"

#include "output/folder/companions.h"
#include "publish/admit.h"
#include "source/computed/computing.h"
#include "source/discover.h"
#include "source/open.h"
#include "vfs/durable/install.h"
#include "vfs/durable/resume.h"

/* In place of any that are open. */
static bool open_as(TmSession *session, const char *const *sources, TmOpening how, GError **error)
{
    if (session->output)
        g_clear_pointer(&session->output->layout, tm_layout_free);
    g_clear_pointer(&session->source, tm_checkpoint_free);
    /* Since the first mount, the output may have appeared in the source's folder. */
    const char *output = session->output && session->resumed && session->stage->base.kind == TM_BASE_SOURCE
                             ? session->output->path
                             : NULL;
    session->source = tm_checkpoint_open_except(sources, how, output, error);
    return session->source != NULL;
}

/* With nothing joined, unwrapped or computed. */
static TmOpening as_files(TmOpening how)
{
    how.purpose = TM_FOR_FILES;
    how.unwrap = NULL;
    how.computing = NULL;
    return how;
}

static bool open_sources(TmSession *session, GError **error)
{
    return open_as(session, (const char *const *)session->config->sources, tm_config_opening(session->config),
                   error);
}

/* The pairs of a source and what it has stood for, where those differ. A URL with a secret is its own pin. */
static void note_pins(TmSession *session)
{
    g_autoptr(GStrvBuilder) pins = g_strv_builder_new();
    const GPtrArray *named = session->source->named;
    for (guint i = 0; i < named->len && session->stage->base.kind == TM_BASE_SOURCE; i++) {
        const TmLease *lease = named->pdata[i];
        if (strcmp(lease->named, lease->shown) != 0)
            g_strv_builder_add_many(pins, lease->named, lease->shown, NULL);
    }
    g_strfreev(session->stage->pins);
    session->stage->pins = g_strv_builder_end(pins);
}

static uint64_t hash_command(const TmSession *session)
{
    g_autoptr(GString) joined = g_string_new(NULL);
    for (char **source = session->config->sources; *source; source++) {
        g_autofree char *shown = tm_source_shown(*source);
        g_string_append_printf(joined, "%s%s", joined->len ? "\n" : "", shown);
    }
    return g_str_hash(joined->str);
}

/* Of the options that decide which tensors the source has. */
static uint64_t hash_choices(const TmConfig *config)
{
    const char *unwrap = config->opening.unwrap;
    /* Whether one that is implied has changed anything is in the source's stamp. */
    bool chosen = unwrap && strcmp(unwrap, "none") != 0;
    return tm_selection_hash(config->selection) + config->opening.dequantize +
           tm_computing_hash(config->opening.computing) + (chosen ? tm_mix(0, g_str_hash(unwrap)) : 0);
}

static bool open_output_as_source(TmSession *session, GError **error)
{
    return open_as(session, (const char *[]){session->output->path, NULL},
                   as_files(tm_config_opening(session->config)), error);
}

/* Decides what a new mount is based on. With `continued`, that is the output in any case. */
static bool choose_base(TmSession *session, uint64_t stamp, bool continued, GError **error)
{
    const TmConfig *config = session->config;
    TmOutput *output = session->output;
    bool exists = tm_output_exists(output);
    if (!config->sources[0] && (config->opening.computing || config->opening.unwrap))
        return tm_fail(error, EINVAL, "--unwrap, --lora and --merge need a source");
    continued |= !config->sources[0] && exists && (stamp || !output->is_folder) && !config->force;
    if (continued && !open_output_as_source(session, error))
        return tm_fail_prefix(error, "cannot continue the existing output (--force replaces it): ");
    if ((!continued && !open_sources(session, error)) ||
        !tm_admit(output, config, session->source, session->resumed, error))
        return false;
    bool in_place = output->in_place;
    if (exists && !config->sources[0] && !in_place)
        tm_log(session->log,
               "warning: with --force and no source, the mount starts empty and will replace %s",
               output->path);

    uint64_t kind = config->sources[0] ? TM_BASE_SOURCE : TM_BASE_NONE;
    session->stage->base = (TmBase){
        .kind = in_place ? TM_BASE_OUTPUT : kind,
        .stamp = in_place ? stamp : tm_checkpoint_stamp(session->source),
        .command = hash_command(session),
        .tree = config->tree,
        .selection = hash_choices(config),
        .existed = exists,
        .output_stamp = stamp,
    };
    note_pins(session);
    return tm_checkpoint_sample(session->source, &session->stage->base.sample, error);
}

/* A mount that starts empty has no names yet. */
static bool check_casts(const TmSession *session, const char *const *names, GError **error)
{
    guint count = session->source->tensors->len;
    if (!session->config->casts || session->resumed || count == 0)
        return true;
    g_autofree const char **own = names ? NULL : g_new(const char *, count);
    for (guint i = 0; own && i < count; i++)
        own[i] = tm_checkpoint_tensor(session->source, i)->name;
    return tm_casts_check(session->config->casts, names ? names : own, count, error);
}

/* With an output the source stays whole, so that choosing and renaming are changes like any other. */
static bool build_tree(TmSession *session, bool select, GError **error)
{
    const TmConfig *config = session->config;
    g_autofree const char **names = NULL;
    if (select && config->selection) {
        bool ok = session->output
                      ? (names = tm_selection_names(config->selection, session->source, error)) != NULL
                      : tm_selection_apply(config->selection, session->source, error);
        if (!ok || !tm_selection_check(config->selection, error))
            return false;
    }
    if (!check_casts(session, names, error) ||
        (!session->resumed && !tm_checkpoint_check_keys(session->source, config->opening, error)))
        return false;
    uint64_t limit = config->layout.max_shard_size ? config->layout.max_shard_size : UINT64_MAX;
    if (session->stage)
        session->stage->blobs.piles.limit = session->stage->base.kind == TM_BASE_NONE ? limit : 0;
    const TmVfsConfig shown = {config->style,  config->tree,    config->casts,
                               config->layout, session->output, names};
    session->vfs = tm_vfs_new(&shown, session->source, session->stage, session->log, error);
    return session->vfs != NULL;
}

/* In place, nothing is written until something changes, unless the options ask for it. */
static bool starts_in_sync(const TmConfig *config, const TmCheckpoint *source, const TmOutput *output)
{
    if (!output->in_place || config->layout.max_shard_size)
        return false;
    /* A config may have to follow though no tensor changes. */
    if (output->is_folder)
        return !tm_casts_convert(config->casts);
    for (guint i = 0; config->casts && i < source->tensors->len; i++)
        if (tm_casts_change(config->casts, tm_checkpoint_tensor(source, i)->name,
                            tm_checkpoint_tensor(source, i)->dtype))
            return false;
    return true;
}

static bool follow_source(TmSession *session, bool resumed, GError **error)
{
    if (!tm_take_output(session->output, session->config, session->source, resumed, session->log, error))
        return false;
    session->in_sync = starts_in_sync(session->config, session->source, session->output);
    g_autoptr(GString) missing = g_string_new(NULL);
    tm_companions_missing(session->output->layout, NULL, missing);
    g_auto(GStrv) lines = g_strsplit(g_strchomp(missing->str), "\n", 0);
    for (char **line = lines; *line; line++)
        tm_log(session->log, "warning: %s", *line);
    return true;
}

static bool start_afresh(TmSession *session, uint64_t stamp, bool continued, GError **error)
{
    if (!tm_stage_erase(session->stage, error) || !choose_base(session, stamp, continued, error))
        return false;
    if (!follow_source(session, false, error) || !build_tree(session, !continued, error))
        return false;
    session->fresh = true;
    g_auto(GStrv) manifest = tm_manifest_list(session->output->manifest);
    /* The selection is in the output already, so a later resume must not make it again. */
    return tm_stage_begin(session->stage, manifest, error) &&
           (!continued || !session->config->selection || tm_vfs_record_anew(session->vfs, error));
}

/* Whether the one source is the output, or its index. */
static bool names_output(const TmSession *session)
{
    char *const *sources = session->config->sources;
    g_autofree char *name = g_path_get_basename(sources[0]);
    g_autofree char *place = tm_is_index_name(name) ? g_path_get_dirname(sources[0]) : g_strdup(sources[0]);
    return !sources[1] && tm_same_file(place, session->output->path);
}

/* A work folder of 0.2.0 may be based on files that now stand for more, or for something else. */
static bool reopen_sources(TmSession *session, const TmSurvey *survey, GError **error)
{
    const char *const *sources = survey->base.kind == TM_BASE_SOURCE
                                     ? (const char *const *)session->config->sources
                                     : (const char *[]){NULL};
    TmOpening how = tm_config_opening(session->config);
    how.pins = survey->pins;
    g_autoptr(GError) why = NULL;
    if (open_as(session, sources, how, &why) && tm_checkpoint_stamp(session->source) == survey->base.stamp)
        return true;
    if (!tm_error_is_passing(why) && open_as(session, sources, as_files(how), why ? NULL : error) &&
        (!why || tm_checkpoint_stamp(session->source) == survey->base.stamp))
        return true;
    return why && tm_fail(error, why->code, "%s", why->message);
}

/* Opens what the journal is based on, if this command means the same and it is unchanged. */
static bool reopen_base(TmSession *session, const TmSurvey *survey, GError **error)
{
    const TmConfig *config = session->config;
    const TmBase *base = &survey->base;
    uint64_t stamp = survey->stamp;
    char *const *sources = config->sources;
    if (base->tree != config->tree)
        return tm_fail(error, EINVAL, "they were made %s --tree", base->tree ? "with" : "without");
    if (base->selection != hash_choices(config))
        return tm_fail(error, EINVAL,
                       "they were made with other --include, --exclude, --rename, --unwrap, --dequantize, "
                       "--lora or --merge options");
    bool same_command = !sources[0] || base->command == hash_command(session) || names_output(session);
    if (base->kind == TM_BASE_SOURCE ? !sources[0] : !same_command)
        return tm_fail(error, EINVAL, "they were made with another source");

    if (base->kind == TM_BASE_OUTPUT && base->stamp != stamp)
        return tm_fail(error, ESTALE, "the source has changed since");
    if (base->kind == TM_BASE_OUTPUT)
        return open_output_as_source(session, error) &&
               tm_checkpoint_sample(session->source, &session->stage->base.sample, error) &&
               tm_output_holds_ours(session->output, session->source, error);
    if (!reopen_sources(session, survey, error))
        return false;
    note_pins(session);
    if (!tm_checkpoint_sample(session->source, &session->stage->base.sample, error))
        return false;
    if (tm_checkpoint_stamp(session->source) != base->stamp ||
        (base->sample && session->stage->base.sample != base->sample))
        return tm_fail(error, ESTALE, "%sthe source has changed since, or is another",
                       g_strcmp0(config->opening.unwrap, "none") == 0
                           ? "they were made without --unwrap none, or "
                           : "");
    if (stamp && stamp != base->output_stamp && !survey->published && !config->force)
        return tm_fail(error, EEXIST, "another program has written the output since (--force replaces it)");
    return true;
}

static bool resume(TmSession *session, const TmSurvey *survey, GError **error)
{
    session->resumed = true;
    session->stage->base = survey->base;
    session->output->in_place = survey->base.kind == TM_BASE_OUTPUT;
    for (char **file = survey->manifest; file && *file; file++)
        tm_manifest_restore(session->output->manifest, *file);
    if (!reopen_base(session, survey, error))
        return false;
    session->stage->base.output_stamp = survey->stamp;
    session->output->published = survey->published;
    if (!follow_source(session, true, error) || !build_tree(session, !survey->cleared, error) ||
        !tm_resume(session->vfs, survey, error))
        return false;
    tm_log(session->log, "resumed the changes of an earlier mount from %s", session->output->work.path);
    return true;
}

static bool refuse_to_resume(const TmSession *session, const GError *cause, GError **error)
{
    return tm_fail(error, cause->code,
                   "cannot resume the unpublished changes to %s: %s. The staged files are in %s; "
                   "remove %s to start afresh",
                   session->output->path, cause->message, session->stage->blobs.folder,
                   session->output->work.path);
}

/* The earlier mount had published all, and only its staged files are in doubt. */
static bool continue_from_output(TmSession *session, const TmSurvey *survey, GError **error)
{
    g_clear_pointer(&session->vfs, tm_vfs_free);
    session->stage->base = (TmBase){0};
    session->output->published = false;
    session->resumed = survey->base.command == hash_command(session) &&
                       survey->base.selection == hash_choices(session->config);
    if (!tm_sync_parent(session->output->path, error) ||
        !start_afresh(session, survey->stamp, session->resumed, error))
        return false;
    if (session->resumed)
        tm_log(session->log, "resumed from %s itself, as an earlier mount had published all its changes",
               session->output->path);
    return true;
}

/* Then nothing is wrong with the work, and nobody should be told to remove it. */
static bool is_out_of_reach(const TmSession *session, const GError *cause)
{
    bool remote = tm_computing_is_remote(session->config->opening.computing);
    for (char **source = session->config->sources; *source; source++)
        remote |= tm_is_remote(*source);
    return remote && (tm_error_is_passing(cause) || cause->code == EACCES || cause->code == ELIBACC);
}

static bool start_writable(TmSession *session, GError **error)
{
    g_auto(TmSurvey) survey = {0};
    if (!tm_output_stamp(session->output, &survey.stamp, error))
        return false;
    g_autoptr(GError) cause = NULL;
    if (!tm_stage_reopen(session->stage, &survey, &cause))
        return refuse_to_resume(session, cause, error);
    if (!survey.has_changes && !survey.damaged)
        return start_afresh(session, survey.stamp, false, error);
    if (resume(session, &survey, &cause))
        return true;
    if (is_out_of_reach(session, cause))
        return tm_fail(error, cause->code,
                       "%s; the unpublished changes to %s stay in %s until a mount reaches it",
                       cause->message, session->output->path, session->output->work.path);
    return survey.concluded ? continue_from_output(session, &survey, error)
                            : refuse_to_resume(session, cause, error);
}

bool tm_start(TmSession *session, GError **error)
{
    if (session->config->output)
        return start_writable(session, error);
    if (!open_sources(session, error))
        return false;
    session->fit = tm_fit_new(session->source, error);
    return session->fit && build_tree(session, true, error);
}
