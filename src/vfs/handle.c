#include "vfs/handle.h"

struct TmHandles {
    GHashTable *open;
    unsigned writers;
};

static void handle_free(gpointer data)
{
    TmHandle *handle = data;
    tm_blob_done(handle->held);
    g_clear_pointer(&handle->listing, g_array_unref);
    g_free(handle);
}

TmHandles *tm_handles_new(void)
{
    TmHandles *handles = g_new0(TmHandles, 1);
    handles->open = g_hash_table_new_full(NULL, NULL, handle_free, NULL);
    return handles;
}

void tm_handles_free(TmHandles *handles)
{
    g_hash_table_unref(handles->open);
    g_free(handles);
}

unsigned tm_handles_writers(const TmHandles *handles)
{
    return handles->writers;
}

GList *tm_handles_writing(const TmHandles *handles)
{
    GList *writing = NULL;
    GHashTableIter iter;
    gpointer handle = NULL;
    for (g_hash_table_iter_init(&iter, handles->open); g_hash_table_iter_next(&iter, &handle, NULL);)
        if (((const TmHandle *)handle)->writes)
            writing = g_list_prepend(writing, handle);
    return writing;
}

TmHandle *tm_handle_open(TmHandles *handles, TmNode *node, bool writes)
{
    TmHandle *handle = g_new(TmHandle, 1);
    *handle = (TmHandle){.node = node, .writes = writes};
    g_hash_table_add(handles->open, handle);
    if (writes) {
        node->detail->writers++;
        handles->writers++;
    }
    return handle;
}

void tm_handle_close(TmHandles *handles, TmHandle *handle)
{
    if (handle->writes) {
        handle->node->detail->writers--;
        handles->writers--;
    }
    g_hash_table_remove(handles->open, handle);
}

bool tm_handle_use(TmHandle *handle, TmBlob *blob, GError **error)
{
    if (!tm_blob_use(blob, error))
        return false;
    if (handle && handle->held != blob && tm_blob_use(blob, NULL)) {
        tm_blob_done(handle->held);
        handle->held = blob;
    }
    return true;
}
