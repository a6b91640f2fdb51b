/* tensormount pack */
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/source.h"
#include "cli/terminal.h"
#include "format/metadata.h"
#include "format/text.h"
#include "output/output.h"
#include "stage/stage.h"

static bool add_items(GArray *items, const TmCheckpoint *source, const TmInputs *inputs, GError **error)
{
    for (guint i = 0; i < source->tensors->len; i++) {
        TmItem item = tm_item_from_source(tm_checkpoint_tensor(source, i), i);
        g_array_append_val(items, item);
    }
    for (guint i = 0; i < inputs->arrays->len; i++) {
        const TmNpyInput *array = inputs->arrays->pdata[i];
        const TmNpy *npy = &array->npy;
        TmItem item = {array->name, &npy->tensor, tm_item_other_id(i), npy->tensor.dtype,
                       .narrow = npy->mark};
        g_array_append_val(items, item);
    }
    g_array_sort(items, tm_item_by_name);
    for (guint i = 1; i < items->len; i++) {
        const TmItem *item = &g_array_index(items, TmItem, i);
        if (tm_item_by_name(item - 1, item) == 0)
            return tm_fail(error, EINVAL, "tensor '%.200s' is in both %s and %s", item->name,
                           tm_file_path(item[-1].from->file), tm_file_path(item->from->file));
    }
    return true;
}

static bool gather(TmContents *contents, const TmCheckpoint *source, const TmInputs *inputs, GError **error)
{
    *contents = tm_contents_new(source->components->len);
    /* Where both have a key, the metadata file's value stands. */
    for (guint i = 0; i < source->components->len; i++) {
        tm_metadata_merge(contents->metadata->pdata[i], inputs->metadata);
        tm_metadata_merge(contents->metadata->pdata[i], tm_checkpoint_component(source, i)->metadata);
    }
    return add_items(contents->items, source, inputs, error);
}

static bool claim_output(TmOutput *output, const TmConfig *config, const TmCheckpoint *source, GError **error)
{
    if (tm_stage_exists(tm_output_workdir(output)))
        return tm_fail(error, EBUSY, "a mount left unpublished work for %s; mount it again, or remove %s",
                       tm_output_path(output), tm_output_workdir(output)->path);
    bool in_place = false;
    if ((!tm_output_is_folder(output) && !tm_checkpoint_require_single(source, error)) ||
        !tm_output_is_source(output, source, &in_place, error))
        return false;
    if (tm_output_exists(output) && !config->force && (!in_place || config->salvage))
        return tm_fail(error, EEXIST, "%s exists; use --force to replace it and all its tensors",
                       tm_output_path(output));
    g_autoptr(GPtrArray) advice = tm_output_advice(output, source, in_place);
    for (guint i = 0; i < advice->len; i++)
        tm_say("%s", (char *)advice->pdata[i]);
    return tm_output_follow(output, source, in_place, error) &&
           (!(in_place || config->force) || tm_output_claim(output, config->force, error));
}

static bool write_output(TmOutput *output, TmContents *contents, const TmCast *cast, GPtrArray *notes,
                         GError **error)
{
    GArray *items = contents->items;
    TmProgress progress = tm_meter("packing", 0);
    for (guint i = 0; i < items->len; i++)
        if (!tm_item_choose_type(&g_array_index(items, TmItem, i), cast, &progress, error))
            return false;
    uint64_t stamp = 0;
    bool installed = false;
    if (tm_output_prepare(output, contents, notes, &progress, &stamp, error) &&
        tm_progress_add(&progress, 0, error) && tm_output_install(output, &installed, error))
        return tm_output_settle(output, error);
    (void)tm_output_settle(output, NULL);
    return tm_fail_prefix(error, "%s: ", tm_output_path(output));
}

static int report(const char *output, const GArray *items, const GPtrArray *notes, const GPtrArray *left_out)
{
    tm_print("packed %s: %u tensor%s", output, items->len, tm_plural(items->len));
    for (guint i = 0; i < items->len; i++) {
        g_autofree char *note = tm_item_note(&g_array_index(items, TmItem, i));
        if (note)
            tm_print("  %s", note);
    }
    for (guint i = 0; i < notes->len; i++)
        tm_print("  %s", (char *)notes->pdata[i]);
    for (guint i = 0; i < left_out->len; i++)
        tm_say("left out %s: only NAME.npy is a tensor", (char *)left_out->pdata[i]);
    return left_out->len ? TM_EXIT_LEFT_OUT : TM_EXIT_OK;
}

int tm_run_pack(TmOptions *options, GError **error)
{
    const TmConfig *config = &options->config;
    tm_wait_for_writer(config->output);
    for (char **input = options->arguments; *input; input++)
        tm_wait_for_writer(*input);
    if (!tm_output_recover(config->output, error))
        return TM_EXIT_FAILED;
    g_auto(TmInputs) inputs = {0};
    if (!tm_inputs_gather(&inputs, options->arguments, config->output, config->tree, error))
        return TM_EXIT_FAILED;
    g_autoptr(TmCheckpoint) source =
        tm_checkpoint_open((const char *const *)inputs.checkpoints->pdata, config->salvage, error);
    if (!source)
        return TM_EXIT_FAILED;
    tm_say_warnings(source);

    g_auto(TmContents) contents = {0};
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(TmOutput) output =
        gather(&contents, source, &inputs, error) && tm_catch_interrupts(error)
            ? tm_output_open(config->output, config->max_shard_size, config->force, error)
            : NULL;
    if (!output || !claim_output(output, config, source, error) ||
        !write_output(output, &contents, &config->cast, notes, error))
        return TM_EXIT_FAILED;
    /* A closed pipe must not end us while the work folder is there. */
    g_clear_pointer(&output, tm_output_free);
    return report(config->output, contents.items, notes, inputs.left_out);
}
