#include "publish/admit.h"

#include "source/names.h"
#include "source/store.h"

#define IN_CACHE "/(models|datasets|spaces)--[^/]+/(snapshots|blobs)/"

/* Counts the shards that lie where the output would put them, and those that are in its way at all. */
static void count_shared(const TmOutput *output, const TmCheckpoint *source, guint *placed, guint *shared)
{
    const char *path = output->path;
    for (guint i = 0; i < source->shards->len; i++) {
        const TmShard *shard = tm_checkpoint_shard(source, i);
        g_autofree char *place = output->is_folder ? g_path_get_dirname(tm_file_path(shard->file))
                                                   : g_strdup(tm_file_path(shard->file));
        g_autofree char *ours =
            g_build_filename(path, output->is_folder ? shard->component->folder : "", NULL);
        bool there = tm_same_file(place, ours);
        *placed += there;
        *shared += there || tm_same_file(place, path);
    }
}

/* Fails if the output is only a part of the source, or holds it. */
static bool is_source(const TmOutput *output, const TmCheckpoint *source, bool *same, GError **error)
{
    guint placed = 0;
    guint shared = 0;
    count_shared(output, source, &placed, &shared);
    shared += tm_checkpoint_component(source, 0)->joined && source->root &&
              tm_same_file(source->root, output->path);
    for (guint i = 0; shared && i < source->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(source, i);
        if (component->foreign || component->dequantized)
            return tm_fail(
                error, EINVAL, "%s is or holds a source that %s; choose another output", output->path,
                component->foreign ? "is not SafeTensors, as every output is" : "--dequantize would destroy");
        if (component->unwrapped)
            return tm_fail(error, EINVAL,
                           "%s is or holds a source of which --unwrap takes only a part; choose another "
                           "output, or use --rename",
                           output->path);
    }
    bool held_open = true;
    for (guint i = 0; i < source->shards->len; i++)
        held_open &= tm_file_descriptor(tm_checkpoint_file(source, i)) >= 0;
    const TmComponent *first = tm_checkpoint_component(source, 0);
    g_autofree char *lead =
        first->lead ? g_build_filename(source->root, first->folder, first->lead, NULL) : NULL;
    *same = placed > 0 && placed == source->shards->len && (output->is_folder || placed == 1);
    if (*same && output->is_folder && !(source->whole && !source->combined)) {
        /* The folder must be nothing more than this source, or publishing would replace too much. */
        g_autoptr(TmCheckpoint) there = tm_checkpoint_open((const char *[]){output->path, NULL},
                                                           (TmOpening){.purpose = TM_FOR_FILES}, NULL);
        *same = there && there->shards->len == placed;
    }
    if (!*same && (shared || (lead && tm_same_file(lead, output->path))))
        return tm_fail(error, EINVAL,
                       "the output %s holds a part of the source, or the source and other checkpoints; "
                       "choose another, or name one file to edit in place",
                       output->path);
    if (*same && !held_open)
        return tm_fail(error, EMFILE, "%s has too many shards to edit in place; raise 'ulimit -n'",
                       output->path);
    return true;
}

/* Whether the output is one of its files or, as a folder, has one anywhere in it. */
static bool holds(const TmOutput *output, const TmCheckpoint *input)
{
    g_autofree char *folder = tm_store_resolve(output->path, NULL);
    g_autofree char *start = folder ? g_strconcat(folder, "/", NULL) : NULL;
    for (guint i = 0; start && i < input->shards->len; i++) {
        const char *path = tm_file_path(tm_checkpoint_file(input, i));
        g_autofree char *beside = g_path_get_dirname(path);
        g_autofree char *real = tm_store_resolve(path, NULL);
        if (tm_same_file(path, output->path) || tm_same_file(beside, output->path) ||
            (real && g_str_has_prefix(real, start)))
            return true;
    }
    return false;
}

static bool check_inputs(const TmOutput *output, const TmCheckpoint *source, GError **error)
{
    bool held = source->inputs->len && holds(output, source);
    for (guint i = 0; i < source->inputs->len; i++)
        held = held || holds(output, source->inputs->pdata[i]);
    return !held ||
           tm_fail(error, EINVAL, "%s is or holds what the tensors are computed from; choose another output",
                   output->path);
}

static bool is_in_cache(const TmOutput *output, const TmCheckpoint *source)
{
    for (guint i = 0; i < source->components->len; i++) {
        const char *folder = output->is_folder ? tm_checkpoint_component(source, i)->folder : "";
        g_autofree char *place = g_strconcat(output->path, "/", folder, NULL);
        if (g_regex_match_simple(IN_CACHE, place, G_REGEX_RAW, 0))
            return true;
    }
    return false;
}

static bool check_place(const TmOutput *output, const TmConfig *config, const TmCheckpoint *source,
                        GError **error)
{
    const char *path = output->path;
    if (!g_str_has_suffix(config->output, "/") && tm_promises_other_format(path))
        return tm_fail(error, EINVAL,
                       "%s would be SafeTensors, as every output is; name it *" TM_ARCHIVE_SUFFIX, path);
    return !is_in_cache(output, source) ||
           tm_fail(
               error, EPERM,
               "%s is in a Hugging Face cache, where other programs would take the result for the published "
               "model; choose an output outside it",
               path);
}

static bool check_options(const TmOutput *output, const TmConfig *config, GError **error)
{
    if (!output->in_place)
        return !tm_output_exists(output) ||
               tm_fail(error, EEXIST, "%s exists and is not the source; use --force to replace it",
                       output->path);
    if (config->opening.salvage)
        return tm_fail(error, EINVAL,
                       "--salvage would drop the rest of %s for good; choose another output, or add --force",
                       output->path);
    return !tm_selection_has(config->selection, TM_INCLUDE) ||
           tm_fail(error, EPERM,
                   "--include would drop all other tensors of %s for good; choose another output, or %s",
                   config->output,
                   config->sources && !config->sources[0] ? "name it as the source too and add --force"
                                                          : "add --force");
}

bool tm_admit(TmOutput *output, const TmConfig *config, const TmCheckpoint *source, bool begun,
              GError **error)
{
    if ((!output->is_folder && !tm_checkpoint_require_single(source, error)) ||
        !check_inputs(output, source, error) || !is_source(output, source, &output->in_place, error))
        return false;
    return begun || (check_place(output, config, source, error) &&
                     (config->force || check_options(output, config, error)));
}

static void advise(const TmOutput *output, const TmConfig *config, const TmCheckpoint *source, TmLog *log)
{
    g_autofree char *beside =
        source->root
            ? g_build_filename(source->root, tm_checkpoint_component(source, 0)->folder, "config.json", NULL)
            : NULL;
    if (output->is_folder || !beside || !tm_store_is_file(beside))
        return;
    if (output->in_place && tm_casts_convert(config->casts))
        tm_log(log,
               "note: loaders convert to the dtype in %s, which changes only if the output is its folder",
               beside);
    else if (!output->in_place && source->whole)
        tm_log(log,
               "note: the output is one file of tensors; %s/ would be a model folder, and keep the config",
               output->path);
}

bool tm_take_output(TmOutput *output, const TmConfig *config, const TmCheckpoint *source, bool resumed,
                    TmLog *log, GError **error)
{
    output->layout = tm_layout_new(source, output, output->options, output->path, error);
    if (!output->layout || (!resumed && !tm_model_check_globs(output->layout->model, error)))
        return false;
    advise(output, config, source, log);
    return !(output->force || (output->in_place && !resumed)) ||
           tm_output_claim(output, output->force, error);
}
