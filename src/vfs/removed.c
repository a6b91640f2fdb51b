#include "vfs/removed.h"

static void content_free(gpointer content)
{
    tm_content_unref(content);
    g_free(content);
}

TmRemoved tm_removed_new(void)
{
    return (TmRemoved){g_hash_table_new_full(g_str_hash, g_str_equal, g_free, content_free), NULL};
}

void tm_removed_clear(TmRemoved *removed)
{
    g_hash_table_unref(removed->contents);
    g_free(removed->with_blob);
}

static void replace(TmContent *held, TmContent content)
{
    tm_content_ref(&content);
    tm_content_unref(held);
    *held = content;
}

/* What stays may be older than what was removed, so no failed overwrite may bring it back. */
static void release_remembered_blob(TmRemoved *removed)
{
    TmContent *held = removed->with_blob ? g_hash_table_lookup(removed->contents, removed->with_blob) : NULL;
    if (held && held->spares[0]) {
        TmContent content = *held;
        tm_spares_renew(&content, NULL);
        content.lapsed = true;
        replace(held, content);
    }
    g_clear_pointer(&removed->with_blob, g_free);
}

void tm_removed_remember(TmRemoved *removed, const char *path, TmContent fallback)
{
    tm_content_ref(&fallback);
    if (fallback.spares[0] || g_strcmp0(path, removed->with_blob) == 0) {
        release_remembered_blob(removed);
        removed->with_blob = g_strdup(path);
    }
    if (fallback.origin.kind || fallback.spares[0] || fallback.replaces)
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
        replace(content, (TmContent){.replaces = ((TmContent *)content)->replaces});
}
