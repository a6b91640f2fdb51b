#include "source/checkpoint.h"

#include "format/metadata.h"
#include "format/text.h"
#include "source/names.h"
#include "tensor/encoding.h"

#include "tensor/computed/adapted.h"
#include <string.h>

static void component_free(gpointer data)
{
    TmComponent *component = data;
    g_free(component->prefix);
    g_free(component->folder);
    g_free(component->lead);
    g_tree_unref(component->metadata);
    g_tree_unref(component->disputed);
    g_tree_unref(component->aliases);
    g_ptr_array_unref(component->notes);
    tm_index_fields_clear(&component->index);
    g_free(component);
}

TmComponent *tm_checkpoint_add_component(TmCheckpoint *checkpoint, const char *prefix)
{
    TmComponent *component = g_new(TmComponent, 1);
    *component = (TmComponent){.prefix = g_strdup(prefix),
                               .folder = g_strdup(""),
                               .metadata = tm_metadata_new(),
                               .disputed = tm_metadata_new(),
                               .aliases = tm_metadata_new(),
                               .notes = g_ptr_array_new_with_free_func(g_free)};
    g_ptr_array_add(checkpoint->components, component);
    return component;
}

void tm_component_note(TmComponent *component, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *note = g_strdup_vprintf(format, args);
    va_end(args);
    if (!g_ptr_array_find_with_equal_func(component->notes, note, g_str_equal, NULL))
        g_ptr_array_add(component->notes, g_steal_pointer(&note));
}

char *tm_component_native_lead(const TmComponent *component)
{
    if (component->joined)
        return g_strconcat(component->adapter ? TM_ADAPTER_STEM : "model", TM_ARCHIVE_SUFFIX, NULL);
    const char *lead = component->lead ? component->lead : "";
    return component->foreign ? tm_converted_name(lead) : g_strdup(lead);
}

void tm_checkpoint_keep(TmCheckpoint *checkpoint, guint first, const char *const *names)
{
    GArray *tensors = checkpoint->tensors;
    guint kept = first;
    for (guint i = first; i < tensors->len; i++) {
        TmTensor tensor = g_array_index(tensors, TmTensor, i);
        g_array_index(tensors, TmTensor, i).encoding = NULL;
        tensor.name = names[i];
        if (tensor.name)
            g_array_index(tensors, TmTensor, kept++) = tensor;
        else
            tm_encoding_free(tensor.encoding);
    }
    g_array_set_size(tensors, kept);
}

static guint hash_name(gconstpointer tensor)
{
    return g_str_hash(((const TmTensor *)tensor)->name);
}

static gboolean same_name(gconstpointer a, gconstpointer b)
{
    return strcmp(((const TmTensor *)a)->name, ((const TmTensor *)b)->name) == 0;
}

bool tm_checkpoint_index_names(TmCheckpoint *checkpoint, GError **error)
{
    for (guint i = 0; i < checkpoint->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(checkpoint, i);
        if (g_hash_table_add(checkpoint->by_name, (gpointer)tensor))
            continue;
        const TmTensor *first = tm_checkpoint_tensor(checkpoint, 0);
        while (!same_name(first, tensor))
            first++;
        if (first->file == tensor->file)
            return tm_fail(error, EINVAL, "%s: duplicate tensor name '%.200s'", tm_file_path(tensor->file),
                           tensor->name);
        return tm_fail(error, EINVAL, "tensor '%.200s' is in both %s and %s", tensor->name,
                       tm_file_path(first->file), tm_file_path(tensor->file));
    }
    return true;
}

static void tensor_clear(gpointer tensor)
{
    tm_encoding_free(((TmTensor *)tensor)->encoding);
}

static void shard_free(gpointer data)
{
    TmShard *shard = data;
    tm_file_free(shard->file);
    g_free(shard->name);
    g_tree_unref(shard->metadata);
    g_free(shard);
}

void tm_checkpoint_add_shard(TmCheckpoint *checkpoint, TmFile *file, const char *name, TmComponent *component,
                             GTree *metadata)
{
    TmShard *shard = g_new(TmShard, 1);
    *shard = (TmShard){file, g_strdup(name), component, g_tree_ref(metadata)};
    g_ptr_array_add(checkpoint->shards, shard);
    component->shards++;
    checkpoint->readers &= tm_file_readers(file);
    g_hash_table_insert(checkpoint->by_file, file, shard);
}

char *tm_shard_path(const TmShard *shard)
{
    g_autofree char *name = g_path_get_basename(tm_file_path(shard->file));
    return g_strconcat(shard->component->folder, name, NULL);
}

const TmShard *tm_checkpoint_shard_of(const TmCheckpoint *checkpoint, const TmTensor *tensor)
{
    return g_hash_table_lookup(checkpoint->by_file, tensor->file);
}

TmCheckpoint *tm_checkpoint_new(void)
{
    TmCheckpoint *checkpoint = g_new0(TmCheckpoint, 1);
    checkpoint->tensors = g_array_sized_new(FALSE, FALSE, sizeof(TmTensor), 1);
    g_array_set_clear_func(checkpoint->tensors, tensor_clear);
    checkpoint->shards = g_ptr_array_new_with_free_func(shard_free);
    checkpoint->components = g_ptr_array_new_with_free_func(component_free);
    checkpoint->warnings = g_ptr_array_new_with_free_func(g_free);
    checkpoint->refusals = g_array_new(FALSE, FALSE, sizeof(TmRefusal));
    checkpoint->leases = g_ptr_array_new_with_free_func(tm_lease_free);
    checkpoint->inputs = g_ptr_array_new_with_free_func((GDestroyNotify)tm_checkpoint_free);
    checkpoint->named = g_ptr_array_new();
    checkpoint->borrowed = g_ptr_array_new_with_free_func((GDestroyNotify)tm_encoding_free);
    checkpoint->by_name = g_hash_table_new(hash_name, same_name);
    checkpoint->by_file = g_hash_table_new(NULL, NULL);
    checkpoint->readers = checkpoint->folder_readers = ACCESSPERMS;
    return checkpoint;
}

void tm_checkpoint_free(TmCheckpoint *checkpoint)
{
    g_hash_table_unref(checkpoint->by_name);
    g_hash_table_unref(checkpoint->by_file);
    g_array_unref(checkpoint->tensors);
    g_ptr_array_unref(checkpoint->borrowed);
    g_clear_pointer(&checkpoint->shelf, tm_shelf_free);
    g_ptr_array_unref(checkpoint->inputs);
    g_ptr_array_unref(checkpoint->named);
    g_ptr_array_unref(checkpoint->shards);
    g_ptr_array_unref(checkpoint->components);
    g_ptr_array_unref(checkpoint->warnings);
    g_array_unref(checkpoint->refusals);
    g_ptr_array_unref(checkpoint->leases);
    g_free(checkpoint->root);
    tm_arena_clear(&checkpoint->arena);
    g_free(checkpoint);
}

const TmTensor *tm_checkpoint_find(const TmCheckpoint *checkpoint, const char *name)
{
    return g_hash_table_lookup(checkpoint->by_name, &(TmTensor){.name = name});
}

static int by_natural_name(gconstpointer a, gconstpointer b)
{
    return tm_compare_natural((*(const TmTensor *const *)a)->name, (*(const TmTensor *const *)b)->name);
}

GPtrArray *tm_checkpoint_sorted(const TmCheckpoint *checkpoint)
{
    GPtrArray *sorted = g_ptr_array_sized_new(checkpoint->tensors->len);
    for (guint i = 0; i < checkpoint->tensors->len; i++)
        g_ptr_array_add(sorted, (gpointer)tm_checkpoint_tensor(checkpoint, i));
    g_ptr_array_sort(sorted, by_natural_name);
    return sorted;
}

void tm_component_add_metadata(const TmComponent *component, GTree *metadata, GTree *all)
{
    TM_METADATA_FOREACH (pair, metadata)
        g_tree_replace(all, g_strconcat(component->prefix, g_tree_node_key(pair), NULL),
                       g_strdup(g_tree_node_value(pair)));
}

GTree *tm_checkpoint_all_metadata(const TmCheckpoint *checkpoint)
{
    GTree *all = tm_metadata_new();
    for (guint i = 0; i < checkpoint->components->len; i++) {
        const TmComponent *component = checkpoint->components->pdata[i];
        tm_component_add_metadata(component, component->metadata, all);
    }
    return all;
}

int tm_checkpoint_place(const TmCheckpoint *checkpoint, const char *name)
{
    for (guint i = 0; i < checkpoint->components->len; i++)
        if (g_str_has_prefix(name, tm_checkpoint_component(checkpoint, i)->prefix))
            return (int)i;
    return -1;
}

static const char *prefix_of(const TmCheckpoint *checkpoint, const char *name, GError **error)
{
    int place = tm_checkpoint_place(checkpoint, name);
    if (place >= 0)
        return tm_checkpoint_component(checkpoint, (size_t)place)->prefix;
    tm_set_error(error, EINVAL, "it is in none of the model's components, such as %s",
                 tm_checkpoint_component(checkpoint, 0)->prefix);
    return NULL;
}

bool tm_checkpoint_check_name(const TmCheckpoint *checkpoint, const char *name, GError **error)
{
    const char *prefix = prefix_of(checkpoint, name, error);
    return prefix && (strcmp(name + strlen(prefix), TM_METADATA_KEY) != 0 ||
                      tm_fail(error, EINVAL, "SafeTensors reserves the name " TM_METADATA_KEY));
}

void tm_checkpoint_path(const TmCheckpoint *checkpoint, const char *name, TmNames *names, GString *path)
{
    g_string_assign(path, prefix_of(checkpoint, name, NULL));
    tm_names_append_path(names, name + path->len, path);
}

char *tm_checkpoint_name_at(const TmCheckpoint *checkpoint, const char *path, const TmNames *names,
                            GError **error)
{
    const char *prefix = prefix_of(checkpoint, path, error);
    g_autofree char *name = prefix ? tm_names_from_path(names, path + strlen(prefix), error) : NULL;
    return name && *prefix ? g_strconcat(prefix, name, NULL) : g_steal_pointer(&name);
}

/* A path that stands for all of one component, or NULL. Shards with no index have only their folder. */
static char *whole_component(const TmCheckpoint *checkpoint)
{
    for (guint i = 0; i < checkpoint->shards->len; i++) {
        const TmShard *shard = tm_checkpoint_shard(checkpoint, i);
        const TmComponent *component = shard->component;
        if (g_str_has_suffix(component->prefix, component->folder) && *component->folder)
            return g_build_filename(checkpoint->root, component->folder, NULL);
        if (!shard->name || component->index.metadata)
            return g_build_filename(checkpoint->root, component->folder, component->lead, NULL);
    }
    return NULL;
}

bool tm_checkpoint_require_single(const TmCheckpoint *checkpoint, GError **error)
{
    if (checkpoint->components->len == 1)
        return true;
    g_autofree char *example = whole_component(checkpoint);
    return tm_fail(error, EINVAL,
                   "the folder holds %u checkpoints, so it is read-only unless the output is a folder too; "
                   "end the output with /%s%s",
                   checkpoint->components->len, example ? ", or name one of them, such as " : "",
                   example ? example : "");
}

GStrv tm_checkpoint_warnings(const TmCheckpoint *checkpoint)
{
    g_autoptr(GRegex) particulars = g_regex_new("^.*?: |'.*?'|[0-9]+", G_REGEX_RAW | G_REGEX_DOTALL, 0, NULL);
    g_autoptr(GPtrArray) kinds = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) counts = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < checkpoint->warnings->len; i++) {
        char *kind = g_regex_replace_literal(particulars, checkpoint->warnings->pdata[i], -1, 0, "", 0, NULL);
        g_ptr_array_add(kinds, kind ? kind : g_strdup(""));
        g_hash_table_insert(
            counts, kinds->pdata[i],
            GUINT_TO_POINTER(GPOINTER_TO_UINT(g_hash_table_lookup(counts, kinds->pdata[i])) + 1));
    }
    g_autoptr(GStrvBuilder) lines = g_strv_builder_new();
    for (guint i = 0; i < kinds->len; i++) {
        const char *warning = checkpoint->warnings->pdata[i];
        guint count = GPOINTER_TO_UINT(g_hash_table_lookup(counts, kinds->pdata[i]));
        g_autofree char *line =
            count > 2
                ? g_strdup_printf("%s (%u such warnings; 'tensormount check' lists them)", warning, count)
                : g_strdup(warning);
        if (count)
            g_strv_builder_add(lines, line);
        if (count > 2)
            g_hash_table_remove(counts, kinds->pdata[i]);
    }
    return g_strv_builder_end(lines);
}

uint64_t tm_checkpoint_stamp(const TmCheckpoint *checkpoint)
{
    uint64_t sum = 0;
    for (guint i = 0; i < checkpoint->shards->len; i++)
        sum += tm_file_stamp(tm_checkpoint_file(checkpoint, i));
    for (guint i = 0; i < checkpoint->components->len; i++)
        sum += tm_checkpoint_component(checkpoint, i)->joined +
               2U * tm_checkpoint_component(checkpoint, i)->unwrapped;
    for (guint i = 0; i < checkpoint->inputs->len; i++)
        sum = tm_mix(sum, tm_checkpoint_stamp(checkpoint->inputs->pdata[i]));
    return sum + checkpoint->computing;
}

bool tm_checkpoint_is_remote(const TmCheckpoint *checkpoint)
{
    for (guint i = 0; i < checkpoint->named->len; i++)
        if (((const TmLease *)checkpoint->named->pdata[i])->site)
            return true;
    return false;
}

bool tm_checkpoint_require_listing(const TmCheckpoint *checkpoint, guint sources, GError **error)
{
    for (guint i = 0; i < MIN(sources, checkpoint->leases->len); i++) {
        const TmLease *lease = checkpoint->leases->pdata[i];
        if (lease->doubt)
            return tm_fail(error, EREMOTEIO, "%s: %s", lease->shown, lease->doubt);
    }
    return true;
}
