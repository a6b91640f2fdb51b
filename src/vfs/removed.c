#include "vfs/removed.h"

struct TmRemoved {
    GHashTable *contents; /* path -> the TmContent that a new file there would replace */
    char *with_blob;      /* the one such path whose content may hold a blob */
};

TmRemoved *tm_removed_new(void)
{
    TmRemoved *removed = g_new0(TmRemoved, 1);
    removed->contents = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return removed;
}

void tm_removed_free(TmRemoved *removed)
{
    tm_removed_forget(removed, false);
    g_hash_table_unref(removed->contents);
    g_free(removed);
}

static void release_remembered_blob(TmRemoved *removed)
{
    TmContent *content =
        removed->with_blob ? g_hash_table_lookup(removed->contents, removed->with_blob) : NULL;
    if (content && content->spare) {
        tm_blob_unref(g_steal_pointer(&content->spare));
        /* The origin is older than what was removed, so it must not come back in its place. */
        content->origin = (TmOrigin){0};
    }
    g_clear_pointer(&removed->with_blob, g_free);
}

void tm_removed_remember(TmRemoved *removed, const char *path, TmContent fallback)
{
    if (tm_blob_ref(fallback.spare) || g_strcmp0(path, removed->with_blob) == 0) {
        release_remembered_blob(removed);
        removed->with_blob = g_strdup(path);
    }
    if (fallback.origin.kind || fallback.spare || fallback.replaces)
        g_hash_table_replace(removed->contents, g_strdup(path), g_memdup2(&fallback, sizeof fallback));
}

TmContent tm_removed_recall(const TmRemoved *removed, const char *path)
{
    const TmContent *content = g_hash_table_lookup(removed->contents, path);
    return content ? *content : (TmContent){0};
}

void tm_removed_settle(TmRemoved *removed, const char *path)
{
    release_remembered_blob(removed);
    g_hash_table_remove(removed->contents, path);
}

void tm_removed_forget(TmRemoved *removed, bool keep_types)
{
    release_remembered_blob(removed);
    if (!keep_types)
        g_hash_table_remove_all(removed->contents);
    GHashTableIter iter;
    gpointer content = NULL;
    for (g_hash_table_iter_init(&iter, removed->contents); g_hash_table_iter_next(&iter, NULL, &content);)
        ((TmContent *)content)->origin = (TmOrigin){0};
}
