#include "output/layout.h"

#include "format/metadata.h"
#include "format/safetensors/header.h"
#include "format/text.h"
#include "output/cast.h"
#include "output/folder/companions.h"
#include "source/aliases.h"
#include "source/companions/walk.h"
#include "source/names.h"

#include <string.h>

#define NOTE(job, ...) g_ptr_array_add((job)->plan->notes, g_strdup_printf(__VA_ARGS__))

static bool check_companions(const TmLayout *layout, GError **error)
{
    const GPtrArray *companions = layout->model->companions;
    for (guint i = 0; i < companions->len; i++) {
        const char *path = ((const TmCompanion *)companions->pdata[i])->path;
        for (guint j = 0; tm_is_checkpoint_name(path) && j < layout->source->components->len; j++)
            if (tm_shard_names_cover(&layout->names[j], path))
                return tm_fail(error, EINVAL,
                               "%s cannot be a companion, as loaders would take it for the weights", path);
    }
    return true;
}

static GPtrArray *list_companions(const TmLayout *layout)
{
    GPtrArray *paths = layout->output ? tm_manifest_names(layout->output->manifest, true)
                                      : g_ptr_array_new_with_free_func(g_free);
    for (guint i = paths->len; i-- > 0;)
        if (g_hash_table_contains(layout->model->by_path, paths->pdata[i]))
            g_ptr_array_remove_index_fast(paths, i);
    for (guint i = 0; i < layout->model->companions->len; i++)
        g_ptr_array_add(paths, g_strdup(((const TmCompanion *)layout->model->companions->pdata[i])->path));
    return paths;
}

TmLayout *tm_layout_new(const TmCheckpoint *source, const TmOutput *output, TmLayoutOptions options,
                        const char *overlooked, GError **error)
{
    g_autoptr(TmLayout) layout = g_new(TmLayout, 1);
    *layout = (TmLayout){source,
                         output,
                         options,
                         output && output->in_place && output->updating,
                         tm_fit_new(source, error),
                         .salt = tm_mix(g_random_int(), g_random_int())};
    if (!layout->fit)
        return NULL;
    if (output && !output->is_folder)
        return tm_checkpoint_require_single(source, error) ? g_steal_pointer(&layout) : NULL;
    guint count = source->components->len;
    layout->names = g_new(TmShardNames, count);
    for (guint i = 0; i < count; i++)
        layout->names[i] = tm_shard_names(tm_checkpoint_component(source, i), layout->in_place || count > 1);
    layout->model = tm_model_open(source, options.companions, overlooked, error);
    if (!layout->model || !check_companions(layout, error))
        return NULL;
    layout->companions = list_companions(layout);
    return g_steal_pointer(&layout);
}

void tm_layout_free(TmLayout *layout)
{
    for (guint i = 0; layout->names && i < layout->source->components->len; i++)
        tm_shard_names_clear(&layout->names[i]);
    g_free(layout->names);
    g_clear_pointer(&layout->companions, g_ptr_array_unref);
    g_clear_pointer(&layout->model, tm_model_free);
    g_clear_pointer(&layout->fit, tm_fit_free);
    g_free(layout);
}

bool tm_layout_is_stated(const TmLayout *layout, size_t component)
{
    const char *stated = tm_fit_stated(layout->fit, component);
    return *stated && (layout->source->components->len == 1 ||
                       g_strcmp0(stated, tm_checkpoint_component(layout->source, component)->lead) == 0);
}

typedef struct {
    const TmLayout *layout;
    const TmPlan *plan;
    GPtrArray *files;
    GPtrArray *indexes;
    GHashTable *renamed;
    TmFollowing *followings; /* by component */
} Job;

static bool is_unedited(const TmComponent *component, GTree *edited, const char *key)
{
    return g_strcmp0(g_tree_lookup(component->metadata, key), g_tree_lookup(edited, key)) == 0;
}

/* A shard that goes on keeps its own, but for the keys that the user changed. */
static GTree *kept_metadata(const TmShard *shard, GTree *edited)
{
    GTree *metadata = tm_metadata_new();
    TM_METADATA_FOREACH (pair, edited) {
        const char *key = g_tree_node_key(pair);
        const char *value =
            g_tree_lookup(is_unedited(shard->component, edited, key) ? shard->metadata : edited, key);
        if (value)
            g_tree_insert(metadata, g_strdup(key), g_strdup(value));
    }
    return metadata;
}

/* No one value is true of a new shard where the old ones disagreed. */
static GTree *common_metadata(const Job *job, const TmComponent *component, GTree *edited)
{
    GTree *metadata = tm_metadata_new();
    g_autoptr(GPtrArray) dropped = g_ptr_array_new();
    tm_metadata_merge(metadata, edited);
    TM_METADATA_FOREACH (pair, component->disputed) {
        char *key = g_tree_node_key(pair);
        if (!is_unedited(component, edited, key))
            continue;
        g_tree_remove(metadata, key);
        g_ptr_array_add(dropped, key);
    }
    g_autofree char *keys = tm_list_text(dropped);
    if (dropped->len)
        NOTE(job, "dropped metadata on which the %s%s%s disagree: %s",
             job->layout->source->combined ? "sources" : "shards", *component->prefix ? " of " : "",
             component->prefix, keys);
    return metadata;
}

static GBytes *index_text(const TmComponent *component, const GPtrArray *shards, const GPtrArray *items)
{
    g_autoptr(GHashTable) places = g_hash_table_new(NULL, NULL);
    uint64_t bytes = 0;
    uint64_t parameters = 0;
    for (guint i = 0; i < shards->len; i++) {
        const TmNewShard *shard = shards->pdata[i];
        for (guint j = 0; j < shard->items->len; j++) {
            const TmItem *item = shard->items->pdata[j];
            g_hash_table_insert(places, (gpointer)item, shard->path + strlen(component->folder));
            bytes += tm_item_size(item);
            parameters += tm_tensor_elements(item->from);
        }
    }
    GString *index = tm_index_begin(&component->index, bytes, parameters);
    for (guint i = 0; i < items->len; i++)
        tm_index_add(index, ((const TmItem *)items->pdata[i])->name + strlen(component->prefix),
                     g_hash_table_lookup(places, items->pdata[i]));
    tm_index_finish(index);
    return g_string_free_to_bytes(index);
}

/* `notes` may be NULL. */
static GPtrArray *split(const TmLayout *layout, size_t number, const GPtrArray *items, GPtrArray *notes)
{
    const TmComponent *component = tm_checkpoint_component(layout->source, number);
    const TmShardNames *names = &layout->names[number];
    if (!layout->options.max_shard_size)
        return tm_shards_as_source(names, items, layout->source, component);
    GPtrArray *shards = tm_shards_by_size(names, items, layout->options.max_shard_size);
    if (shards->len == 1 || tm_model_may_shard(layout->model, component))
        return shards;
    if (notes)
        g_ptr_array_add(notes,
                        g_strdup_printf("%s is not sharded, as its loader reads only one file", names->lone));
    g_ptr_array_unref(shards);
    return tm_shards_by_size(names, items, UINT64_MAX);
}

static const char *lead_of(const TmShardNames *names, const GPtrArray *shards)
{
    const TmNewShard *first = shards->pdata[0];
    return shards->len > 1 || strcmp(first->path, names->lone) != 0 ? names->index : names->lone;
}

char *tm_layout_lead(const TmLayout *layout, size_t component, const GPtrArray *items)
{
    g_autoptr(GPtrArray) shards = split(layout, component, items, NULL);
    return g_path_get_basename(lead_of(&layout->names[component], shards));
}

/* The source's shard that holds just this, if the output is its folder. After a warning there is none, as a
 * shard may then hold more than we show of it. */
static const TmShard *same_shard(const TmLayout *layout, const TmNewFile *file, GTree *metadata)
{
    const TmCheckpoint *source = layout->source;
    const GPtrArray *items = file->items;
    const TmShard *shard = layout->in_place && items->len && !source->warnings->len
                               ? tm_checkpoint_shard_of(source, ((const TmItem *)items->pdata[0])->from)
                               : NULL;
    g_autofree char *path = shard ? tm_shard_path(shard) : NULL;
    if (!shard || strcmp(path, file->path) != 0 || !tm_metadata_equal(metadata, shard->metadata))
        return NULL;
    size_t first = SIZE_MAX;
    for (guint i = 0; i < items->len; i++) {
        const TmItem *item = items->pdata[i];
        if (item->from->file != shard->file || item->name != item->from->name ||
            item->dtype != item->from->dtype)
            return NULL;
        first = MIN(first, tm_checkpoint_index(source, item->from));
    }
    /* A shard's tensors are neighbours. */
    size_t end = first + items->len;
    bool more = (first > 0 && tm_checkpoint_tensor(source, first - 1)->file == shard->file) ||
                (end < source->tensors->len && tm_checkpoint_tensor(source, end)->file == shard->file);
    return more ? NULL : shard;
}

/* Ids mean something only in this process, and so must a recipe that is made of them. */
static uint64_t recipe_of(const TmNewFile *file, uint64_t salt)
{
    uint64_t recipe = tm_mix_bytes(salt, file->image->header);
    for (guint i = 0; file->items && i < file->items->len; i++)
        recipe = tm_mix(recipe, ((const TmItem *)file->items->pdata[i])->id);
    return recipe;
}

static bool add_shard(const Job *job, size_t number, const TmNewShard *shard, GTree *given, GError **error)
{
    const TmLayout *layout = job->layout;
    const TmComponent *component = tm_checkpoint_component(layout->source, number);
    g_autoptr(GTree) metadata = tm_aliases_follow(layout->source, component, given, job->renamed);
    TmNewFile *file = tm_new_file((TmNewFile){
        TM_NEW_SHARD, g_strdup(shard->path), .component = number, .items = g_ptr_array_ref(shard->items),
        .appending = shard->appending, .readers = layout->source->readers & job->plan->readers});
    g_ptr_array_add(job->files, file);
    const TmShard *same = same_shard(layout, file, metadata);
    file->image = same ? tm_image_of_range((TmRange){same->file, 0, tm_file_size(same->file)})
                       : tm_image_of_archive(shard->items, strlen(component->prefix), metadata,
                                             shard->appending.pile, layout->options.reflink, error);
    file->in_output = same && tm_file_is_at_its_path(same->file);
    file->recipe = file->image ? recipe_of(file, layout->salt) : 0;
    return file->image != NULL;
}

/* In place, a component whose shards all stay keeps its index too. They are the last `count` of the files. */
static GBytes *own_index(const Job *job, const TmComponent *component, const char *name, guint count)
{
    for (guint i = job->files->len - count; i < job->files->len; i++)
        if (component->shards != count || !((const TmNewFile *)job->files->pdata[i])->in_output)
            return NULL;
    g_autofree char *path = g_build_filename(job->layout->output->path, name, NULL);
    return tm_read_whole(path, TM_MAX_HEADER, "too large", NULL);
}

/* Piles change which tensors share a shard, but never whether there is an index. */
static GPtrArray *split_piled(const Job *job, size_t number, const GPtrArray *items)
{
    GPtrArray *shards = split(job->layout, number, items, job->plan->notes);
    uint64_t limit = shards->len > 1 ? job->layout->options.max_shard_size : 0;
    g_auto(TmPileRuns) runs = tm_runs_find(job->plan, items, limit);
    if (runs.runs->len) {
        g_ptr_array_unref(shards);
        shards = tm_shards_as_piled(&job->layout->names[number], &runs, limit);
    }
    for (guint i = 0; i < shards->len; i++) {
        TmAppending *appending = &((TmNewShard *)shards->pdata[i])->appending;
        appending->obstacle = appending->pile ? NULL : runs.obstacle;
    }
    return shards;
}

static bool add_only_file(const Job *job, GPtrArray *items, GTree *metadata, GError **error)
{
    g_auto(TmPileRuns) runs = tm_runs_find(job->plan, items, 0);
    TmNewShard only = {"", items, .appending.obstacle = runs.obstacle};
    if (runs.runs->len)
        only.appending = g_array_index(runs.runs, TmPileRun, 0).appending;
    return add_shard(job, 0, &only, metadata, error);
}

static bool add_component(const Job *job, size_t number, GPtrArray *items, GError **error)
{
    const TmCheckpoint *source = job->layout->source;
    const TmComponent *component = tm_checkpoint_component(source, number);
    GTree *edited = job->plan->metadata->pdata[number];
    for (guint i = 0; i < component->notes->len; i++)
        NOTE(job, "%s", (char *)component->notes->pdata[i]);
    if (component->withheld)
        NOTE(job, "left behind: %u string%s of the pickle (--metadata GLOB takes them)", component->withheld,
             tm_plural(component->withheld));
    g_autoptr(GPtrArray) shards = job->layout->model ? split_piled(job, number, items) : NULL;
    bool kept = shards && ((const TmNewShard *)shards->pdata[0])->kept && !source->combined;
    g_autoptr(GTree) common = kept ? NULL : common_metadata(job, component, edited);
    if (!shards)
        return add_only_file(job, items, common, error);
    for (guint i = 0; i < shards->len; i++) {
        const TmNewShard *shard = shards->pdata[i];
        g_autoptr(GTree) own = kept ? kept_metadata(shard->kept, edited) : NULL;
        if (!add_shard(job, number, shard, kept ? own : common, error))
            return false;
    }
    const TmShardNames *names = &job->layout->names[number];
    const char *lead = lead_of(names, shards);
    job->followings[number] =
        (TmFollowing){tm_casts_config_type(items),
                      tm_layout_is_stated(job->layout, number) ? lead + strlen(component->folder) : NULL,
                      tm_component_revision(component)};
    if (lead == names->index) {
        GBytes *own = own_index(job, component, lead, shards->len);
        g_autoptr(GBytes) text = own ? own : index_text(component, shards, items);
        TmNewFile index = {TM_NEW_INDEX, g_strdup(lead), tm_image_of_text(text),
                           source->readers & job->plan->readers, .component = number};
        index.recipe = recipe_of(&index, 0);
        g_ptr_array_add(job->indexes, tm_new_file(index));
    }
    return true;
}

/* From each tensor of the source that lives on under another name, edited or not, to that name. */
static GHashTable *find_renamed(const TmPlan *plan)
{
    GHashTable *renamed = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < plan->items->len; i++) {
        const TmItem *item = &g_array_index(plan->items, TmItem, i);
        bool untouched = tm_item_is_from_source(item);
        const TmTensor *old = untouched ? item->from : item->home;
        const TmItem *successor = old && old->name != item->name ? tm_plan_find(plan, old->name) : item;
        if (!successor || (untouched && successor->id != item->id))
            g_hash_table_insert(renamed, (gpointer)old, (gpointer)item->name);
    }
    return renamed;
}

static bool add_components(const Job *job, GError **error)
{
    const TmCheckpoint *source = job->layout->source;
    GArray *items = job->plan->items;
    if (items->len > TM_MAX_TENSORS)
        return tm_fail(error, EFBIG, TM_TOO_MANY_TENSORS);
    g_autoptr(GPtrArray) groups = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    for (guint i = 0; i < source->components->len; i++)
        g_ptr_array_add(groups, g_ptr_array_new());
    for (guint i = 0; i < items->len; i++) {
        TmItem *item = &g_array_index(items, TmItem, i);
        if (!tm_checkpoint_check_name(source, item->name, error))
            return tm_fail_prefix(error, "tensor '%.200s': ", item->name);
        g_ptr_array_add(groups->pdata[tm_checkpoint_place(source, item->name)], item);
    }
    for (guint i = 0; i < groups->len; i++)
        if (!add_component(job, i, groups->pdata[i], error))
            return false;
    return true;
}

GPtrArray *tm_layout_files(const TmLayout *layout, const TmPlan *plan, GError **error)
{
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(tm_new_file_unref);
    g_autoptr(GHashTable) renamed = find_renamed(plan);
    g_autofree TmFollowing *followings = g_new0(TmFollowing, layout->source->components->len);
    const Job job = {layout, plan, files, g_ptr_array_new(), renamed, followings};
    bool ok = add_components(&job, error);
    g_ptr_array_extend_and_steal(files, job.indexes);
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; ok && i < files->len; i++) {
        char *path = ((TmNewFile *)files->pdata[i])->path;
        ok = g_hash_table_add(taken, path) ||
             tm_fail(error, EEXIST,
                     "two checkpoints would both be written as %s; name one of them as the source", path);
    }
    return ok && (!layout->model || tm_companions_lay_out(layout, plan, followings, taken, files, error))
               ? g_steal_pointer(&files)
               : NULL;
}
