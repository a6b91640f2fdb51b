#include "publish/gather.h"

#include "format/metadata.h"
#include "output/output.h"
#include "source/quantized/codes.h"

void tm_pack_clear(TmPack *pack)
{
    g_clear_pointer(&pack->plan, tm_plan_unref);
    g_clear_pointer(&pack->given, tm_plan_unref);
    g_clear_pointer(&pack->origins, g_array_unref);
    g_clear_pointer(&pack->patches, g_ptr_array_unref);
    g_clear_pointer(&pack->source, tm_checkpoint_free);
    tm_inputs_clear(&pack->inputs);
}

static void add_item(TmPack *pack, TmItem item, const char *name)
{
    if (pack->config->selection || pack->config->replace)
        g_array_append_val(pack->given->items, item);
    item.name = name;
    if (name)
        g_array_append_val(pack->plan->items, item);
}

static bool add_written(TmPack *pack, TmItem item, guint input, GError **error)
{
    TmSelection *selection = pack->config->selection;
    const char *name = item.name;
    if (selection && !tm_selection_name(selection, name, &pack->source->arena, &name, error))
        return false;
    item.id = tm_item_other_id(pack->origins->len);
    item.dtype = item.from->dtype;
    g_array_append_val(pack->origins, input);
    add_item(pack, item, name);
    return true;
}

/* The arrays come first, so that their numbers are their indexes. */
static bool add_inputs(TmPack *pack, GError **error)
{
    TmSelection *selection = pack->config->selection;
    TmCheckpoint *source = pack->source;
    g_autofree const char **names = selection ? tm_selection_names(selection, source, error) : NULL;
    bool ok = names || !selection;
    for (guint i = 0; ok && i < source->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(source, i);
        add_item(pack, tm_item_from_source(tensor, i), names ? names[i] : tensor->name);
    }
    for (guint i = 0; ok && i < pack->inputs.arrays->len; i++) {
        const TmNpyInput *array = pack->inputs.arrays->pdata[i];
        ok = add_written(pack, (TmItem){array->name, &array->npy.tensor, .narrow = array->npy.mark},
                         array->input, error);
    }
    for (guint i = 0; i < pack->patches->len; i++) {
        const TmCheckpoint *patch = pack->patches->pdata[i];
        for (guint j = 0; ok && j < patch->tensors->len; j++) {
            const TmTensor *tensor = tm_checkpoint_tensor(patch, j);
            ok = add_written(pack, (TmItem){tensor->name, .from = tensor},
                             g_array_index(pack->inputs.given_as, guint, i + 1), error);
        }
    }
    return ok && tm_selection_check(selection, error);
}

static guint input_of(const TmPack *pack, const TmItem *item)
{
    return tm_item_is_from_source(item) ? g_array_index(pack->inputs.given_as, guint, 0)
                                        : g_array_index(pack->origins, guint, item->id / 2);
}

static int by_name_and_input(gconstpointer a, gconstpointer b, gpointer pack)
{
    int order = tm_item_by_name(a, b);
    return order ? order : (int)input_of(pack, a) - (int)input_of(pack, b);
}

/* As if it were copied over the other in a mount. */
static bool replace(const TmPack *pack, const TmItem *old, TmItem *item, GError **error)
{
    if (!pack->config->replace || input_of(pack, old) == input_of(pack, item))
        return tm_fail(error, EINVAL, "tensor '%.200s' is in both %s and %s%s", item->name,
                       tm_file_path(old->from->file), tm_file_path(item->from->file),
                       pack->config->replace ? "" : "; --replace takes the later");
    item->replaces = old->narrow ? old->narrow : old->dtype;
    item->home = old->home ? old->home : item->home;
    if (tm_item_is_from_source(item))
        return true;
    if (!item->narrow && item->replaces->mark)
        item->narrow = item->replaces;
    const TmNpyInput *array =
        item->id / 2 < pack->inputs.arrays->len ? pack->inputs.arrays->pdata[item->id / 2] : NULL;
    return !array || tm_npy_check_type(&array->npy, item->replaces, error) ||
           tm_fail_prefix(error, "%s: ", tm_file_path(item->from->file));
}

/* Leaves the last of each name in the plan, and the first among what was given. */
static bool settle_rivals(TmPack *pack, GError **error)
{
    GArray *items = pack->plan->items;
    g_array_sort_with_data(items, by_name_and_input, pack);
    g_autoptr(GHashTable) later = g_hash_table_new(NULL, NULL);
    guint kept = 0;
    for (guint i = 0; i < items->len; i++) {
        TmItem item = g_array_index(items, TmItem, i);
        if (kept > 0 && tm_item_by_name(&g_array_index(items, TmItem, kept - 1), &item) == 0) {
            if (!replace(pack, &g_array_index(items, TmItem, --kept), &item, error))
                return false;
            g_hash_table_add(later, (gpointer)item.from);
        }
        g_array_index(items, TmItem, kept++) = item;
    }
    g_array_set_size(items, kept);
    for (guint i = pack->given->items->len; i-- > 0;)
        if (g_hash_table_contains(later, g_array_index(pack->given->items, TmItem, i).from))
            g_array_remove_index_fast(pack->given->items, i);
    return true;
}

typedef struct {
    const TmPlan *plan;
    const TmCheckpoint *checkpoint;
} Within;

static const TmTensor *find_untouched(const char *name, const void *data)
{
    const Within *within = data;
    const TmItem *item = tm_plan_find(within->plan, name);
    return item && tm_checkpoint_shard_of(within->checkpoint, item->from) ? item->from : NULL;
}

static bool check_scales(const TmPlan *plan, const TmCheckpoint *checkpoint, GError **error)
{
    for (guint i = 0; checkpoint->has_codes && i < plan->items->len; i++) {
        const TmItem *item = &g_array_index(plan->items, TmItem, i);
        const TmTensor *codes =
            tm_checkpoint_shard_of(checkpoint, item->from)
                ? NULL
                : tm_codes_scaled_as(checkpoint, item->name, find_untouched, &(Within){plan, checkpoint});
        bool exact = !codes;
        if (codes && !tm_holds_exactly(codes->dtype, item->from, NULL, &exact, NULL, error))
            return false;
        if (!exact)
            return tm_codes_refuse(codes, error) ||
                   tm_fail_prefix(error, "%s: ", tm_file_path(item->from->file));
    }
    return true;
}

static bool check_items(const TmPack *pack, GError **error)
{
    const GArray *items = pack->plan->items;
    g_autofree const char **names = g_new(const char *, items->len + 1);
    for (guint i = 0; i < items->len; i++)
        names[i] = g_array_index(items, TmItem, i).name;
    bool ok = check_scales(pack->plan, pack->source, error);
    for (guint i = 0; ok && i < pack->patches->len; i++)
        ok = check_scales(pack->plan, pack->patches->pdata[i], error);
    return ok && tm_casts_check(pack->config->casts, names, items->len, error);
}

/* Where both have a key, the metadata file's value stands. */
static void choose_metadata(TmPack *pack)
{
    for (guint i = 0; i < pack->source->components->len; i++) {
        GTree *metadata = pack->plan->metadata->pdata[i];
        tm_metadata_merge(metadata, pack->inputs.metadata);
        tm_metadata_merge(metadata, tm_checkpoint_component(pack->source, i)->metadata);
        tm_plan_set_metadata(pack->given, i, metadata);
    }
}

static bool make_plan(TmPack *pack, GError **error)
{
    pack->plan = tm_plan_new(pack->source);
    pack->given = tm_plan_new(pack->source);
    pack->origins = g_array_new(FALSE, FALSE, sizeof(guint));
    for (guint i = 0; i < pack->inputs.left_out->len; i++) {
        TmLeftOut entry = {g_strdup(pack->inputs.left_out->pdata[i]),
                           .reason = g_strdup("only NAME.npy is a tensor")};
        g_array_append_val(pack->plan->left_out, entry);
    }
    pack->plan->readers = pack->inputs.readers;
    pack->source->folder_readers &= pack->inputs.folder_readers;
    choose_metadata(pack);
    if (!add_inputs(pack, error) || !settle_rivals(pack, error))
        return false;
    tm_plan_sort(pack->plan);
    tm_plan_sort(pack->given);
    return check_items(pack, error);
}

/* The source is the first that is a folder, so that a model keeps its companions, or else the first. */
static bool open_apart(TmPack *pack, GError **error)
{
    GPtrArray *all = pack->patches;
    for (char **path = (char **)pack->inputs.checkpoints->pdata; *path; path++) {
        TmCheckpoint *each =
            tm_checkpoint_open((const char *[]){*path, NULL}, tm_config_opening(pack->config), error);
        if (!each)
            return false;
        g_ptr_array_add(all, each);
    }
    guint chosen = 0;
    for (guint i = all->len; i-- > 0;)
        chosen = ((const TmCheckpoint *)all->pdata[i])->whole ? i : chosen;
    pack->source = g_ptr_array_steal_index(all, chosen);
    guint input = g_array_index(pack->inputs.given_as, guint, chosen);
    g_array_prepend_val(g_array_remove_index(pack->inputs.given_as, chosen), input);
    for (guint i = 0; i < all->len; i++) {
        const TmCheckpoint *patch = all->pdata[i];
        pack->inputs.readers &= patch->readers;
        pack->inputs.folder_readers &= patch->folder_readers;
        for (guint j = 0; j < patch->warnings->len; j++)
            g_ptr_array_add(pack->source->warnings, g_strdup(patch->warnings->pdata[j]));
    }
    return true;
}

bool tm_pack_gather(TmPack *pack, char *const *paths, GError **error)
{
    const TmConfig *config = pack->config;
    bool to_folder = tm_output_means_folder(config->output, config->layout);
    if (!tm_inputs_gather(&pack->inputs, paths, config->output, to_folder, config->tree, error))
        return false;
    const char *const *all = (const char *const *)pack->inputs.checkpoints->pdata;
    pack->patches = g_ptr_array_new_with_free_func((GDestroyNotify)tm_checkpoint_free);
    bool ok = config->replace && all[0] && !config->opening.computing
                  ? open_apart(pack, error)
                  : (pack->source = tm_checkpoint_open(all, tm_config_opening(config), error)) != NULL;
    return ok && tm_checkpoint_check_keys(pack->source, config->opening, error) && make_plan(pack, error);
}
