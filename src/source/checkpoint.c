#include "source/checkpoint.h"

#include "format/metadata.h"
#include "format/text.h"
#include "source/discover.h"
#include "source/load.h"

#include <string.h>

static void component_free(gpointer data)
{
    TmComponent *component = data;
    g_free(component->prefix);
    g_tree_unref(component->metadata);
    g_free(component);
}

static TmComponent *add_component(TmCheckpoint *checkpoint, const char *prefix)
{
    TmComponent *component = g_new(TmComponent, 1);
    *component = (TmComponent){.prefix = g_strdup(prefix), .metadata = tm_metadata_new()};
    g_ptr_array_add(checkpoint->components, component);
    return component;
}

static guint hash_name(gconstpointer tensor)
{
    return g_str_hash(((const TmTensor *)tensor)->name);
}

static gboolean same_name(gconstpointer a, gconstpointer b)
{
    return strcmp(((const TmTensor *)a)->name, ((const TmTensor *)b)->name) == 0;
}

static bool index_names(TmCheckpoint *checkpoint, GError **error)
{
    for (guint i = 0; i < checkpoint->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(checkpoint, i);
        if (g_hash_table_add(checkpoint->by_name, (gpointer)tensor))
            continue;
        const TmTensor *first = tm_checkpoint_tensor(checkpoint, 0);
        while (!same_name(first, tensor))
            first++;
        if (first->file == tensor->file)
            return tm_fail(error, EINVAL, "%s: duplicate tensor name '%.200s'", tensor->file->path,
                           tensor->name);
        return tm_fail(error, EINVAL, "tensor '%.200s' is in both %s and %s", tensor->name, first->file->path,
                       tensor->file->path);
    }
    return true;
}

static void note_model_folder(TmCheckpoint *checkpoint, const char *source, const TmFound *found)
{
    const char *lead = tm_found_lead(found);
    g_autofree char *folder = g_path_get_dirname(lead);
    g_autofree char *config = g_build_filename(folder, "config.json", NULL);
    /* A lone file may lie among anything at all. */
    if (!found->index && strcmp(lead, source) == 0 && !g_file_test(config, G_FILE_TEST_IS_REGULAR))
        return;
    checkpoint->model_folder = g_steal_pointer(&folder);
    checkpoint->lead = g_path_get_basename(lead);
}

static bool add_source(TmCheckpoint *checkpoint, const char *source, bool alone, bool salvage,
                       const char *output, GError **error)
{
    g_autoptr(GPtrArray) all = tm_discover(source, output, error);
    if (!all)
        return false;
    if (all->len > 1 && !alone)
        return tm_fail(error, EINVAL, "%s holds %u checkpoints and cannot be merged with other sources",
                       source, all->len);
    if (all->len == 1 && checkpoint->components->len == 0)
        note_model_folder(checkpoint, source, all->pdata[0]);
    for (guint i = 0; i < all->len; i++) {
        const TmFound *found = all->pdata[i];
        TmComponent *component = checkpoint->components->len && all->len == 1
                                     ? checkpoint->components->pdata[0]
                                     : add_component(checkpoint, found->prefix);
        if (!tm_load(checkpoint, component, found, salvage, error))
            return false;
    }
    return true;
}

TmCheckpoint *tm_checkpoint_open(const char *const *sources, bool salvage, GError **error)
{
    return tm_checkpoint_open_except(sources, salvage, NULL, error);
}

TmCheckpoint *tm_checkpoint_open_except(const char *const *sources, bool salvage, const char *output,
                                        GError **error)
{
    g_autoptr(TmCheckpoint) checkpoint = g_new0(TmCheckpoint, 1);
    checkpoint->tensors = g_array_sized_new(FALSE, FALSE, sizeof(TmTensor), 1);
    checkpoint->files = g_ptr_array_new_with_free_func((GDestroyNotify)tm_file_free);
    checkpoint->components = g_ptr_array_new_with_free_func(component_free);
    checkpoint->warnings = g_ptr_array_new_with_free_func(g_free);
    checkpoint->by_name = g_hash_table_new(hash_name, same_name);

    for (const char *const *source = sources; *source; source++)
        if (!add_source(checkpoint, *source, !sources[1], salvage, output, error))
            return NULL;
    if (checkpoint->components->len == 0)
        add_component(checkpoint, "");
    return index_names(checkpoint, error) ? g_steal_pointer(&checkpoint) : NULL;
}

void tm_checkpoint_free(TmCheckpoint *checkpoint)
{
    g_hash_table_unref(checkpoint->by_name);
    g_array_unref(checkpoint->tensors);
    g_ptr_array_unref(checkpoint->files);
    g_ptr_array_unref(checkpoint->components);
    g_ptr_array_unref(checkpoint->warnings);
    g_free(checkpoint->model_folder);
    g_free(checkpoint->lead);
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

GTree *tm_checkpoint_all_metadata(const TmCheckpoint *checkpoint)
{
    GTree *all = tm_metadata_new();
    for (guint i = 0; i < checkpoint->components->len; i++) {
        const TmComponent *component = checkpoint->components->pdata[i];
        TM_METADATA_FOREACH (pair, component->metadata)
            g_tree_replace(all, g_strconcat(component->prefix, g_tree_node_key(pair), NULL),
                           g_strdup(g_tree_node_value(pair)));
    }
    return all;
}

void tm_checkpoint_path(const TmTensor *tensor, TmNames *names, GString *path)
{
    g_string_assign(path, tensor->file->component->prefix);
    tm_names_append_path(names, tensor->name + path->len, path);
}

bool tm_checkpoint_require_single(const TmCheckpoint *checkpoint, GError **error)
{
    if (checkpoint->components->len == 1)
        return true;
    return tm_fail(
        error, EINVAL, "the folder holds %u checkpoints, so it is read-only; name one of them, such as %s",
        checkpoint->components->len,
        checkpoint->files->len ? ((const TmFile *)checkpoint->files->pdata[0])->path : "its index");
}

uint64_t tm_checkpoint_stamp(const TmCheckpoint *checkpoint)
{
    uint64_t sum = 0;
    for (guint i = 0; i < checkpoint->files->len; i++)
        sum += ((const TmFile *)checkpoint->files->pdata[i])->stamp;
    return sum;
}
