#include "publish/pack.h"

#include "format/metadata.h"
#include "publish/admit.h"
#include "publish/changes.h"
#include "publish/transaction.h"
#include "source/quantized/codes.h"

void tm_pack_clear(TmPack *pack)
{
    g_clear_pointer(&pack->plan, tm_plan_unref);
    g_clear_pointer(&pack->unselected, tm_plan_unref);
    g_clear_pointer(&pack->source, tm_checkpoint_free);
    tm_inputs_clear(&pack->inputs);
}

static void add_item(TmPack *pack, TmItem item, const char *name)
{
    if (pack->config->selection)
        g_array_append_val(pack->unselected->items, item);
    item.name = name;
    if (name)
        g_array_append_val(pack->plan->items, item);
}

static bool add_inputs(TmPack *pack, GError **error)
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

static const TmTensor *find_untouched(const char *name, const void *plan)
{
    const TmItem *item = tm_plan_find(plan, name);
    return item && tm_item_is_from_source(item) ? item->from : NULL;
}

static bool check_scales(const TmPack *pack, const TmItem *item, GError **error)
{
    const TmTensor *codes = tm_item_is_from_source(item)
                                ? NULL
                                : tm_codes_scaled_as(pack->source, item->name, find_untouched, pack->plan);
    bool exact = false;
    if (codes && !tm_holds_exactly(codes->dtype, item->from, NULL, &exact, NULL, error))
        return false;
    return !codes || exact || tm_codes_refuse(codes, error) ||
           tm_fail_prefix(error, "%s: ", tm_file_path(item->from->file));
}

static bool make_plan(TmPack *pack, GError **error)
{
    const TmCheckpoint *source = pack->source;
    pack->plan = tm_plan_new(source);
    pack->unselected = tm_plan_new(source);
    for (guint i = 0; i < pack->inputs.left_out->len; i++) {
        TmLeftOut entry = {g_strdup(pack->inputs.left_out->pdata[i]),
                           .reason = g_strdup("only NAME.npy is a tensor")};
        g_array_append_val(pack->plan->left_out, entry);
    }
    pack->plan->readers = pack->inputs.readers;
    pack->source->folder_readers &= pack->inputs.folder_readers;
    /* Where both have a key, the metadata file's value stands. */
    for (guint i = 0; i < source->components->len; i++) {
        tm_plan_set_metadata(pack->unselected, i, pack->plan->metadata->pdata[i]);
        tm_metadata_merge(pack->plan->metadata->pdata[i], pack->inputs.metadata);
        tm_metadata_merge(pack->plan->metadata->pdata[i], tm_checkpoint_component(source, i)->metadata);
    }
    if (!add_inputs(pack, error))
        return false;
    tm_plan_sort(pack->plan);
    tm_plan_sort(pack->unselected);
    GArray *items = pack->plan->items;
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

bool tm_pack_gather(TmPack *pack, char *const *paths, GError **error)
{
    const TmConfig *config = pack->config;
    bool to_folder = tm_output_means_folder(config->output, config->layout);
    if (!tm_inputs_gather(&pack->inputs, paths, config->output, to_folder, config->tree, error))
        return false;
    pack->source =
        tm_checkpoint_open((const char *const *)pack->inputs.checkpoints->pdata, config->opening, error);
    return pack->source && tm_checkpoint_check_keys(pack->source, config->opening, error) &&
           make_plan(pack, error);
}

static void summarise(const TmPack *pack, const TmOutput *output, const GArray *listing, TmReport *report)
{
    const TmPlan *plan = pack->plan;
    *report = tm_report_begin(listing ? "would pack" : "packed", pack->config->output, plan);
    g_auto(TmChanges) changes = {0};
    if (pack->config->selection)
        tm_changes_find(pack->unselected, plan, false, &changes);
    tm_report_changes(report, &changes, !listing);
    g_autoptr(GPtrArray) all = g_ptr_array_sized_new(plan->items->len);
    for (guint i = 0; i < plan->items->len; i++)
        g_ptr_array_add(all, &g_array_index(plan->items, TmItem, i));
    tm_report_notes(report, plan, all, plan->notes);
    tm_report_faults(report, output, plan);
    if (listing)
        tm_report_files(report, listing);
}

bool tm_pack_write(TmPack *pack, TmLog *log, TmProgress *progress, bool rehearsal, TmReport *report,
                   GError **error)
{
    const TmConfig *config = pack->config;
    g_autoptr(GArray) listing = rehearsal ? g_array_new(FALSE, FALSE, sizeof(TmListed)) : NULL;
    g_autoptr(TmOutput) output =
        (listing ? tm_output_look : tm_output_open)(config->output, config->layout, config->force, error);
    if (output && !listing && tm_stage_exists(&output->work))
        return tm_fail(error, EBUSY, "a mount left unpublished work for %s; mount it again, or remove %s",
                       output->path, output->work.path);
    if (!output || !tm_admit(output, config, pack->source, false, error) ||
        !tm_take_output(output, config, pack->source, false, log, error))
        return false;
    tm_plan_add_companions(pack->plan, output->layout->companions);
    TmTransaction transaction = {config, output, pack->plan, .progress = progress};
    if (!(listing ? tm_rehearse(&transaction, listing, error) : tm_transact(&transaction, error)))
        return tm_fail_prefix(error, "%s: ", output->path);
    summarise(pack, output, listing, report);
    return true;
}
