#include "output/plan.h"

#include "format/metadata.h"

#include <stdlib.h>
#include <string.h>

static void file_clear(gpointer file)
{
    g_free(((TmWrittenFile *)file)->path);
}

TmContents tm_contents_new(size_t components)
{
    TmContents contents = {
        .items = g_array_sized_new(FALSE, FALSE, sizeof(TmItem), 1),
        .metadata = g_ptr_array_new_with_free_func((GDestroyNotify)g_tree_unref),
        .files = g_array_new(FALSE, FALSE, sizeof(TmWrittenFile)),
        .readers = ACCESSPERMS,
    };
    g_array_set_clear_func(contents.files, file_clear);
    for (size_t i = 0; i < components; i++)
        g_ptr_array_add(contents.metadata, tm_metadata_new());
    return contents;
}

void tm_contents_clear(TmContents *contents)
{
    g_clear_pointer(&contents->items, g_array_unref);
    g_clear_pointer(&contents->metadata, g_ptr_array_unref);
    g_clear_pointer(&contents->files, g_array_unref);
}

void tm_contents_set_metadata(TmContents *contents, size_t component, GTree *metadata)
{
    GTree *old = contents->metadata->pdata[component];
    contents->metadata->pdata[component] = g_tree_ref(metadata);
    g_tree_unref(old);
}

const TmItem *tm_contents_find(const TmContents *contents, const char *name)
{
    return bsearch(&(TmItem){.name = name}, contents->items->data, contents->items->len, sizeof(TmItem),
                   tm_item_by_name);
}

const TmWrittenFile *tm_contents_file(const TmContents *contents, const char *path)
{
    for (guint i = 0; i < contents->files->len; i++)
        if (strcmp(g_array_index(contents->files, TmWrittenFile, i).path, path) == 0)
            return &g_array_index(contents->files, TmWrittenFile, i);
    return NULL;
}
