#include "output/new_file.h"

TmNewFile *tm_new_file(TmNewFile file)
{
    return g_rc_box_dup(sizeof file, &file);
}

static void clear(gpointer data)
{
    TmNewFile *file = data;
    g_free(file->path);
    g_clear_pointer(&file->image, tm_image_free);
    g_clear_pointer(&file->items, g_ptr_array_unref);
    g_clear_pointer(&file->original, tm_file_free);
}

void tm_new_file_unref(gpointer file)
{
    g_rc_box_release_full(file, clear);
}
