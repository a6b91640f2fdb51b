/* tensormount pack */
#include "cli/commands.h"
#include "cli/source.h"
#include "cli/terminal.h"
#include "format/metadata.h"
#include "format/text.h"
#include "output/notes.h"
#include "output/output.h"
#include "publish/changes.h"
#include "publish/in_place.h"
#include "source/inputs.h"
#include "source/quantized/codes.h"
#include "stage/stage.h"

/* One run. */
typedef struct {
    const TmConfig *config;
    TmInputs inputs;
    TmCheckpoint *source;
    TmContents contents;
    TmContents unselected; /* with a selection: all the inputs, under their own names */
    GPtrArray *notes;
    GString *left_out; /* lines */
    TmMessages misfits;
} Pack;

static void pack_clear(Pack *pack)
{
    tm_contents_clear(&pack->contents);
    tm_contents_clear(&pack->unselected);
    g_clear_pointer(&pack->source, tm_checkpoint_free);
    g_ptr_array_unref(pack->notes);
    g_string_free(pack->left_out, TRUE);
    tm_messages_clear(&pack->misfits);
    tm_inputs_clear(&pack->inputs);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pack, pack_clear)

static void add_item(Pack *pack, TmItem item, const char *name)
{
    if (pack->config->selection)
        g_array_append_val(pack->unselected.items, item);
    item.name = name;
    if (name)
        g_array_append_val(pack->contents.items, item);
}

static bool add_inputs(Pack *pack, GError **error)
{
    TmSelection *selection = pack->config->selection;
    TmCheckpoint *source = pack->source;
    g_autofree const char **names = selection ? tm_selection_names(selection, source, error) : NULL;
    if (selection && !names)
        return false;
    for (guint i = 0; i < source->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(source, i);
        add_item(pack, tm_item_from_source(tensor, i), names ? names[i] : tensor->name);
    }
    for (guint i = 0; i < pack->inputs.arrays->len; i++) {
        const TmNpyInput *array = pack->inputs.arrays->pdata[i];
        const TmNpy *npy = &array->npy;
        const char *name = array->name;
        if (selection && !tm_selection_name(selection, name, &source->arena, &name, error))
            return false;
        add_item(
            pack,
            (TmItem){array->name, &npy->tensor, tm_item_other_id(i), npy->tensor.dtype, .narrow = npy->mark},
            name);
    }
    return tm_selection_check(selection, error);
}

static const TmTensor *find_untouched(const char *name, const void *contents)
{
    const TmItem *item = tm_contents_find(contents, name);
    return item && tm_item_is_from_source(item) ? item->from : NULL;
}

static bool check_scales(const Pack *pack, const TmItem *item, GError **error)
{
    const TmTensor *codes =
        tm_item_is_from_source(item)
            ? NULL
            : tm_codes_scaled_as(pack->source, item->name, find_untouched, &pack->contents);
    bool exact = false;
    if (codes && !tm_holds_exactly(codes->dtype, item->from, NULL, &exact, NULL, error))
        return false;
    return !codes || exact || tm_codes_refuse(codes, error) ||
           tm_fail_prefix(error, "%s: ", tm_file_path(item->from->file));
}

static bool gather(Pack *pack, GError **error)
{
    const TmCheckpoint *source = pack->source;
    pack->contents = tm_contents_new(source->components->len);
    pack->unselected = tm_contents_new(source->components->len);
    pack->contents.readers = pack->inputs.readers;
    pack->source->folder_readers &= pack->inputs.folder_readers;
    /* Where both have a key, the metadata file's value stands. */
    for (guint i = 0; i < source->components->len; i++) {
        tm_metadata_merge(pack->contents.metadata->pdata[i], pack->inputs.metadata);
        tm_metadata_merge(pack->contents.metadata->pdata[i], tm_checkpoint_component(source, i)->metadata);
    }
    if (!add_inputs(pack, error))
        return false;
    GArray *items = pack->contents.items;
    g_array_sort(items, tm_item_by_name);
    g_array_sort(pack->unselected.items, tm_item_by_name);
    g_autofree const char **names = g_new(const char *, items->len + 1);
    for (guint i = 0; i < items->len; i++) {
        const TmItem *item = &g_array_index(items, TmItem, i);
        names[i] = item->name;
        if (i > 0 && tm_item_by_name(item - 1, item) == 0)
            return tm_fail(error, EINVAL, "tensor '%.200s' is in both %s and %s", item->name,
                           tm_file_path(item[-1].from->file), tm_file_path(item->from->file));
        if (!check_scales(pack, item, error))
            return false;
    }
    return tm_casts_check(pack->config->casts, names, items->len, error);
}

static bool claim_output(TmOutput *output, const Pack *pack, GError **error)
{
    const TmConfig *config = pack->config;
    const TmCheckpoint *source = pack->source;
    if (tm_output_workdir(output)->path && tm_stage_exists(tm_output_workdir(output)))
        return tm_fail(error, EBUSY, "a mount left unpublished work for %s; mount it again, or remove %s",
                       tm_output_path(output), tm_output_workdir(output)->path);
    bool in_place = false;
    if ((!tm_output_is_folder(output) && !tm_checkpoint_require_single(source, error)) ||
        !tm_output_is_source(output, source, &in_place, error) || !tm_output_admit(output, source, error))
        return false;
    if (tm_output_exists(output) && !config->force && (!in_place || config->opening.salvage))
        return tm_fail(error, EEXIST, "%s exists; use --force to replace it and all its tensors",
                       tm_output_path(output));
    if (in_place && !(tm_in_place_check_options(config, error) &&
                      tm_in_place_check_result(config, source, &pack->contents, false, error)))
        return false;
    g_autoptr(GPtrArray) advice = tm_output_advice(output, source, in_place, tm_casts_convert(config->casts));
    for (guint i = 0; i < advice->len; i++)
        tm_say("%s", (char *)advice->pdata[i]);
    if (!tm_output_follow(output, source, in_place, error) ||
        !tm_model_check_globs(tm_output_model(output), error))
        return false;
    tm_layout_missing(tm_output_layout(output), NULL, pack->left_out);
    return !(in_place || config->force) || tm_output_claim(output, config->force, error);
}

static bool write_output(TmOutput *output, TmContents *contents, const TmCasts *casts, GPtrArray *notes,
                         GError **error)
{
    TmProgress progress = tm_meter("packing", 0);
    if (!tm_casts_apply(casts, contents, &progress, error))
        return false;
    uint64_t stamp = 0;
    bool installed = false;
    if (tm_output_prepare(output, contents, notes, &progress, &stamp, error) &&
        tm_progress_add(&progress, 0, error) && tm_output_install(output, &installed, error))
        return tm_output_settle(output, error);
    (void)tm_output_settle(output, NULL);
    return tm_fail_prefix(error, "%s: ", tm_output_path(output));
}

static int report(const Pack *pack, const char *verb)
{
    const GArray *items = pack->contents.items;
    g_autoptr(GString) summary = g_string_new(NULL);
    tm_append_line(summary, "%s %s: %u tensor%s", verb, pack->config->output, items->len,
                   tm_plural(items->len));
    if (pack->config->selection) {
        g_auto(TmChanges) changes = {0};
        tm_changes_find(&pack->unselected, &pack->contents, false, &changes);
        tm_changes_line(&changes, TM_RENAMED, summary);
        tm_changes_line(&changes, TM_REMOVED, summary);
    }
    g_autoptr(GPtrArray) all = g_ptr_array_sized_new(items->len);
    for (guint i = 0; i < items->len; i++)
        g_ptr_array_add(all, &g_array_index(items, TmItem, i));
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    tm_notes_on_items(all, &pack->contents, notes);
    for (guint i = 0; i < notes->len; i++)
        tm_append_line(summary, "  %s", (char *)notes->pdata[i]);
    for (guint i = 0; i < pack->notes->len; i++)
        tm_append_line(summary, "  %s", (char *)pack->notes->pdata[i]);
    tm_print_raw(summary->str);
    const GPtrArray *left_out = pack->inputs.left_out;
    for (guint i = 0; i < left_out->len; i++)
        tm_append_line(pack->left_out, "left out %s: only NAME.npy is a tensor", (char *)left_out->pdata[i]);
    g_autoptr(GString) warnings = g_string_new(NULL);
    tm_messages_tell(pack->misfits, pack->left_out, warnings);
    tm_say_lines(warnings->str);
    tm_say_lines(pack->left_out->str);
    return pack->left_out->len ? TM_EXIT_LEFT_OUT : TM_EXIT_OK;
}

static int rehearse(Pack *pack, GError **error)
{
    const TmConfig *config = pack->config;
    TmProgress progress = tm_meter("reading", 0);
    g_autoptr(GString) listing = g_string_new(NULL);
    g_autoptr(TmOutput) output = tm_output_look(config->output, config->layout, error);
    if (!output || !claim_output(output, pack, error) ||
        !tm_casts_apply(config->casts, &pack->contents, &progress, error) ||
        !tm_output_rehearse(output, &pack->contents, pack->notes, listing, &progress, error))
        return TM_EXIT_FAILED;
    tm_output_misfits(output, &pack->contents, false, pack->misfits);
    int status = report(pack, "would pack");
    tm_print_raw(listing->str);
    return status;
}

int tm_run_pack(TmOptions *options, GError **error)
{
    const TmConfig *config = &options->config;
    tm_wait_for_writer(config->output);
    for (char **input = options->arguments; *input; input++)
        tm_wait_for_writer(*input);
    if (!options->dry_run && !tm_output_recover(config->output, error))
        return TM_EXIT_FAILED;
    g_auto(Pack) pack = {config, .notes = g_ptr_array_new_with_free_func(g_free),
                         .left_out = g_string_new(NULL), .misfits = tm_messages_new()};
    if (!tm_inputs_gather(&pack.inputs, options->arguments, config->output,
                          tm_output_means_folder(config->output, config->layout), config->tree, error))
        return TM_EXIT_FAILED;
    pack.source =
        tm_checkpoint_open((const char *const *)pack.inputs.checkpoints->pdata, config->opening, error);
    if (!pack.source || !tm_checkpoint_check_keys(pack.source, config->opening, error))
        return TM_EXIT_FAILED;
    tm_say_warnings(pack.source);
    if (!gather(&pack, error))
        return TM_EXIT_FAILED;
    if (options->dry_run)
        return rehearse(&pack, error);
    g_autoptr(TmOutput) output = tm_catch_interrupts(error)
                                     ? tm_output_open(config->output, config->layout, config->force, error)
                                     : NULL;
    if (!output || !claim_output(output, &pack, error) ||
        !write_output(output, &pack.contents, config->casts, pack.notes, error))
        return TM_EXIT_FAILED;
    tm_output_misfits(output, &pack.contents, true, pack.misfits);
    /* A closed pipe must not end us while the work folder is there. */
    g_clear_pointer(&output, tm_output_free);
    return report(&pack, "packed");
}
