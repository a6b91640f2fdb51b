#include "source/found.h"

void tm_found_free(gpointer data)
{
    TmFound *found = data;
    g_free(found->prefix);
    g_free(found->index);
    g_free(found->lack);
    g_free(found->warning);
    g_ptr_array_unref(found->files);
    g_free(found);
}

TmFound *tm_found_add(GPtrArray *all, const char *prefix)
{
    TmFound *found = g_new0(TmFound, 1);
    found->prefix = g_strdup(prefix);
    found->files = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(all, found);
    return found;
}
