#include "output/layout.h"

#include "format/config.h"
#include "format/metadata.h"
#include "format/safetensors/header.h"
#include "format/text.h"
#include "output/cast.h"
#include "output/replace.h"
#include "source/aliases.h"
#include "source/companions/walk.h"
#include "source/names.h"

#include <string.h>

#define NOTE(job, ...) g_ptr_array_add((job)->notes, g_strdup_printf(__VA_ARGS__))

enum { NAMED_PATHS = 100 };

struct TmLayout {
    TmLayoutKind kind;
    const TmCheckpoint *source;
    TmModel *model;
    TmLayoutOptions options;
    GArray *names; /* of TmShardNames */
    TmFit *fit;
};

static bool check_companions(const TmLayout *layout, GError **error)
{
    const GPtrArray *companions = layout->model->companions;
    for (guint i = 0; i < companions->len; i++) {
        const char *path = ((const TmCompanion *)companions->pdata[i])->path;
        for (guint j = 0; tm_is_checkpoint_name(path) && j < layout->names->len; j++)
            if (tm_shard_names_cover(tm_layout_names(layout, j), path))
                return tm_fail(error, EINVAL,
                               "%s cannot be a companion, as loaders would take it for the weights", path);
    }
    return true;
}

TmLayout *tm_layout_new(TmLayoutKind kind, const TmCheckpoint *source, const char *output,
                        TmLayoutOptions options, GError **error)
{
    g_autoptr(TmLayout) layout = g_new(TmLayout, 1);
    *layout = (TmLayout){
        kind, source, NULL, options, g_array_new(FALSE, FALSE, sizeof(TmShardNames)), tm_fit_new(source)};
    g_array_set_clear_func(layout->names, (GDestroyNotify)tm_shard_names_clear);
    if (kind == TM_LAYOUT_FILE)
        return tm_checkpoint_require_single(source, error) ? g_steal_pointer(&layout) : NULL;
    for (guint i = 0; i < source->components->len; i++) {
        TmShardNames names = tm_shard_names(tm_checkpoint_component(source, i),
                                            kind == TM_LAYOUT_IN_PLACE || source->components->len > 1);
        g_array_append_val(layout->names, names);
    }
    layout->model = tm_model_open(source, options.companions, output, error);
    return layout->model && check_companions(layout, error) ? g_steal_pointer(&layout) : NULL;
}

void tm_layout_free(TmLayout *layout)
{
    g_clear_pointer(&layout->model, tm_model_free);
    g_array_unref(layout->names);
    tm_fit_free(layout->fit);
    g_free(layout);
}

const TmModel *tm_layout_model(const TmLayout *layout)
{
    return layout->model;
}

const TmShardNames *tm_layout_names(const TmLayout *layout, size_t component)
{
    return &g_array_index(layout->names, TmShardNames, component);
}

const TmCheckpoint *tm_layout_source(const TmLayout *layout)
{
    return layout->source;
}

const TmFit *tm_layout_fit(const TmLayout *layout)
{
    return layout->fit;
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
    GPtrArray *notes;
    GArray *files;
    GArray *indexes;
    GHashTable *configs; /* path -> the type that it should name */
    GHashTable *leads;   /* path -> the weights that it should name */
    GHashTable *plain;   /* the paths of the configs that must lose their quantization */
    bool copies;         /* the companions that stay as they are */
} Job;

static void file_clear(gpointer data)
{
    TmNewFile *file = data;
    g_free(file->path);
    g_free(file->lead);
    g_clear_pointer(&file->items, g_ptr_array_unref);
    g_clear_pointer(&file->metadata, g_tree_unref);
    g_clear_pointer(&file->text, g_bytes_unref);
    g_clear_pointer(&file->original, tm_file_free);
}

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
             job->layout->source->merged ? "sources" : "shards", *component->prefix ? " of " : "",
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
    const TmShardNames *names = tm_layout_names(layout, number);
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
    return g_path_get_basename(lead_of(tm_layout_names(layout, component), shards));
}

static void add_component(const Job *job, size_t number, GPtrArray *items)
{
    const TmCheckpoint *source = job->layout->source;
    const TmComponent *component = tm_checkpoint_component(source, number);
    GTree *edited = job->plan->metadata->pdata[number];
    if (component->caveat)
        NOTE(job, "%s", component->caveat);
    if (component->withheld)
        NOTE(job, "left behind: %u string%s of the pickle (--metadata GLOB takes them)", component->withheld,
             tm_plural(component->withheld));
    if (job->layout->kind == TM_LAYOUT_FILE) {
        g_array_append_vals(job->files,
                            &(TmNewFile){TM_NEW_SHARD, g_strdup(""), component, g_ptr_array_ref(items),
                                         .metadata = common_metadata(job, component, edited)},
                            1);
        return;
    }
    const TmDtype *cast = tm_casts_config_type(items);
    if (cast)
        g_hash_table_insert(job->configs, g_strconcat(component->folder, "config.json", NULL),
                            (gpointer)cast);
    if (component->dequantized) {
        g_hash_table_add(job->plain, g_strconcat(component->folder, "config.json", NULL));
        g_hash_table_add(job->plain, g_strconcat(component->folder, "params.json", NULL));
    }
    const TmShardNames *names = tm_layout_names(job->layout, number);
    g_autoptr(GPtrArray) shards = split(job->layout, number, items, job->notes);
    if (tm_layout_is_stated(job->layout, number))
        g_hash_table_insert(job->leads, g_strconcat(component->folder, "config.json", NULL),
                            g_path_get_basename(lead_of(names, shards)));
    const TmNewShard *first = shards->pdata[0];
    g_autoptr(GTree) common = first->kept && !source->merged ? NULL : common_metadata(job, component, edited);
    for (guint i = 0; i < shards->len; i++) {
        const TmNewShard *shard = shards->pdata[i];
        GTree *metadata = common ? g_tree_ref(common) : kept_metadata(shard->kept, edited);
        g_array_append_vals(job->files,
                            &(TmNewFile){TM_NEW_SHARD, g_strdup(shard->path), component,
                                         g_ptr_array_ref(shard->items), .metadata = metadata},
                            1);
    }
    if (lead_of(names, shards) == names->index)
        g_array_append_vals(job->indexes,
                            &(TmNewFile){TM_NEW_INDEX, g_strdup(names->index), component,
                                         .text = index_text(component, shards, items)},
                            1);
}

/* From each tensor of the source that lives on under another name, edited or not, to that name. */
static GHashTable *find_renamed(const TmPlan *plan)
{
    GHashTable *renamed = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < plan->items->len; i++) {
        const TmItem *item = &g_array_index(plan->items, TmItem, i);
        bool untouched = tm_item_is_from_source(item);
        const TmTensor *old = untouched ? item->from : item->home;
        if (old && old->name != item->name && (untouched || !tm_plan_find(plan, old->name)))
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
        add_component(job, i, groups->pdata[i]);
    g_array_append_vals(job->files, job->indexes->data, job->indexes->len);
    g_autoptr(GHashTable) renamed = find_renamed(job->plan);
    for (guint i = 0; i < job->files->len; i++) {
        TmNewFile *file = &g_array_index(job->files, TmNewFile, i);
        g_autoptr(GTree) metadata = file->metadata;
        file->metadata = metadata ? tm_aliases_follow(source, file->component, metadata, renamed) : NULL;
        file->readers = source->readers & job->plan->readers;
    }
    return true;
}

/* Sets *text to what a config becomes, or leaves it NULL if that is the same. */
static bool edit_config(const Job *job, const char *path, TmFile *file, GBytes **text, GError **error)
{
    const TmDtype *dtype = g_hash_table_lookup(job->configs, path);
    bool plain = g_hash_table_contains(job->plain, path);
    const char *lead = g_hash_table_lookup(job->leads, path);
    if ((!dtype && !plain && !lead) || tm_file_size(file) > TM_MAX_CONFIG)
        return true;
    g_autoptr(GBytes) original = tm_file_read_bytes(file, tm_file_size(file), 0, error);
    g_autoptr(GBytes) decoded = original && plain ? tm_json_decode(original, NULL) : NULL;
    GString *edited = decoded ? tm_config_unquantized(decoded) : NULL;
    if (edited) {
        NOTE(job, "%s: quantization removed", path);
        *text = g_string_free_to_bytes(edited);
    }
    edited = original && dtype ? tm_config_set_dtype(*text ? *text : original, dtype) : NULL;
    if (edited) {
        NOTE(job, "%s: dtype set to %s", path, dtype->numpy_name);
        g_clear_pointer(text, g_bytes_unref);
        *text = g_string_free_to_bytes(edited);
    }
    edited = original && lead ? tm_config_set_weights(*text ? *text : original, lead) : NULL;
    if (edited) {
        NOTE(job, "%s: " TM_WEIGHTS_KEY " set to %s", path, lead);
        g_clear_pointer(text, g_bytes_unref);
        *text = g_string_free_to_bytes(edited);
    }
    return original != NULL;
}

static bool is_there(const TmFile *file)
{
    return g_file_test(tm_file_path(file), G_FILE_TEST_IS_REGULAR);
}

bool tm_layout_is_current(const TmLayout *layout, const TmNewFile *file)
{
    TmFile *original = file->original;
    uint64_t stamp = 0;
    if (file->missed)
        return !is_there(file->missed);
    if (!original || layout->kind != TM_LAYOUT_IN_PLACE)
        return !original || tm_file_check(original, NULL);
    return tm_stamp_path(tm_file_path(original), &stamp, NULL) && stamp == tm_file_stamp(original);
}

static bool add_companion(const Job *job, const TmCompanion *companion, GError **error)
{
    const TmDtype *dtype = g_hash_table_lookup(job->configs, companion->path);
    const char *lead = g_hash_table_lookup(job->leads, companion->path);
    if (!job->copies && !dtype && !lead)
        return true;
    /* An edit since mounting is welcome. In place, what counts is the file that has the name now, if any. */
    bool in_place = job->layout->kind == TM_LAYOUT_IN_PLACE;
    if (in_place && !is_there(companion->file)) {
        if (job->copies)
            g_array_append_vals(
                job->files,
                &(TmNewFile){TM_NEW_REMOVAL, g_strdup(companion->path), .missed = companion->file}, 1);
        return true;
    }
    g_autoptr(TmFile) file = (in_place ? tm_file_reopen : tm_file_as_now)(companion->file, error);
    GBytes *edited = NULL;
    if (!file || !edit_config(job, companion->path, file, &edited, error))
        return false;
    if (!edited && !job->copies)
        return true;
    TmNewFile new = {TM_NEW_COPY, g_strdup(companion->path), .range = {file, 0, tm_file_size(file)}};
    if (edited)
        new = (TmNewFile){TM_NEW_EDIT, new.path, .text = edited};
    new.dtype = tm_file_size(file) <= TM_MAX_CONFIG ? dtype : NULL;
    new.lead = tm_file_size(file) <= TM_MAX_CONFIG ? g_strdup(lead) : NULL;
    new.readers = tm_file_readers(file);
    new.original = g_steal_pointer(&file);
    g_array_append_val(job->files, new);
    return true;
}

/* Loaders would convert the weights once more. If it cannot be read, writing it will say so. */
static void note_other_dtype(const Job *job, const TmWrittenFile *file)
{
    const TmDtype *dtype = g_hash_table_lookup(job->configs, file->path);
    TmRange range = file->range;
    if (!dtype || !range.file || range.size > TM_MAX_CONFIG)
        return;
    g_autoptr(GBytes) text = tm_file_read_bytes(range.file, range.size, range.offset, NULL);
    g_autoptr(GString) edited = text ? tm_config_set_dtype(text, dtype) : NULL;
    if (edited)
        NOTE(job, "%s: as you wrote it, so its dtype is not %s like the weights", file->path,
             dtype->numpy_name);
}

static void note_paths(const Job *job, const char *title, const GPtrArray *paths)
{
    g_autofree char *list = tm_list_text_up_to(paths, NAMED_PATHS);
    if (paths->len && job->layout->kind == TM_LAYOUT_FOLDER)
        NOTE(job, "%s: %s", title, list);
}

static bool add_companions(const Job *job, GHashTable *taken, GError **error)
{
    const TmModel *model = job->layout->model;
    for (guint i = 0; i < job->plan->files->len; i++) {
        const TmWrittenFile *file = &g_array_index(job->plan->files, TmWrittenFile, i);
        g_array_append_vals(job->files,
                            &(TmNewFile){file->range.file ? TM_NEW_EDIT : TM_NEW_REMOVAL,
                                         g_strdup(file->path), .range = file->range, .id = file->id,
                                         .readers = file->readers},
                            1);
        g_hash_table_add(taken, file->path);
        note_other_dtype(job, file);
    }
    g_autoptr(GPtrArray) along = g_ptr_array_new();
    for (guint i = 0; i < model->companions->len; i++) {
        const TmCompanion *companion = model->companions->pdata[i];
        if (g_hash_table_contains(taken, companion->path))
            continue;
        if (!add_companion(job, companion, error))
            return false;
        g_ptr_array_add(along, companion->path);
    }
    note_paths(job, "went along", along);
    g_autoptr(GPtrArray) behind = g_ptr_array_new();
    for (guint i = 0; i < model->left_behind->len; i++)
        if (!g_hash_table_contains(taken, model->left_behind->pdata[i]))
            g_ptr_array_add(behind, model->left_behind->pdata[i]);
    note_paths(job, "left behind", behind);
    return true;
}

void tm_layout_missing(const TmLayout *layout, const TmPlan *plan, GString *lines)
{
    for (guint i = 0; layout->kind == TM_LAYOUT_FOLDER && i < layout->model->missing->len; i++) {
        const TmMissing *missing = &g_array_index(layout->model->missing, TmMissing, i);
        if (!plan || !tm_plan_file(plan, missing->path))
            tm_append_line(lines, "left out %s, which loaders need: %s; --companion '%s' takes it",
                           missing->path, missing->reason, missing->path);
    }
}

GArray *tm_layout_files(const TmLayout *layout, const TmPlan *plan, bool all, GPtrArray *notes,
                        GError **error)
{
    g_autoptr(GArray) files = g_array_new(FALSE, FALSE, sizeof(TmNewFile));
    g_autoptr(GArray) indexes = g_array_new(FALSE, FALSE, sizeof(TmNewFile));
    g_autoptr(GHashTable) configs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) plain = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) leads = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_array_set_clear_func(files, file_clear);
    const Job job = {
        layout, plan, notes, files, indexes, configs, leads, plain, all || layout->kind == TM_LAYOUT_FOLDER};
    if (!add_components(&job, error))
        return NULL;
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < files->len; i++) {
        char *path = g_array_index(files, TmNewFile, i).path;
        if (!g_hash_table_add(taken, path)) {
            tm_set_error(error, EEXIST,
                         "two checkpoints would both be written as %s; name one of them as the source", path);
            return NULL;
        }
    }
    return !layout->model || add_companions(&job, taken, error) ? g_steal_pointer(&files) : NULL;
}

TmImage *tm_layout_image(const TmLayout *layout, const TmNewFile *file, GError **error)
{
    if (file->kind == TM_NEW_SHARD)
        return tm_image_of_archive(file->items, strlen(file->component->prefix), file->metadata,
                                   layout->options.reflink, error);
    return file->text ? tm_image_of_text(file->text) : tm_image_of_range(file->range);
}
