#include "vfs/durable/recorder.h"

#include <string.h>

enum { TREE_BATCH = 256 * 1024 };

const char *tm_alias_of(const TmVfs *vfs, const TmAliases *aliases, TmOrigin origin)
{
    if (origin.kind >= TM_ORIGIN_COMPANION)
        return "";
    if (aliases->tensors && origin.kind == TM_ORIGIN_TENSOR)
        return aliases->tensors[origin.index];
    return !aliases->tensors || aliases->metadata[origin.index] ? tm_origin_name(vfs->origins, origin) : NULL;
}

static TmState state_of(const TmVfs *vfs, const TmAliases *aliases, TmAttrs attrs, TmContent content)
{
    TmState state = {attrs, tm_alias_of(vfs, aliases, content.origin), content.blob,
                     .replaces = content.replaces};
    memcpy((void *)state.spares, (void *)content.spares, sizeof state.spares);
    return state;
}

bool tm_recorder_put(TmVfs *vfs, const char *from, const char *path, TmAttrs attrs, TmContent content,
                     GError **error)
{
    g_autoptr(GString) lines = g_string_new(NULL);
    TmState state = state_of(vfs, &vfs->aliases, attrs, content);
    return tm_journal_append(&vfs->stage->journal, tm_record_state(lines, from, path, &state), error);
}

bool tm_recorder_node(TmVfs *vfs, const TmNode *node, TmAttrs attrs, TmContent content, GError **error)
{
    g_autofree char *path = tm_node_path(node, NULL);
    return !tm_node_linked(node) || tm_recorder_put(vfs, NULL, path, attrs, content, error);
}

bool tm_recorder_remove(TmVfs *vfs, const char *path, GError **error)
{
    g_autoptr(GString) lines = g_string_new(NULL);
    return tm_journal_append(&vfs->stage->journal, tm_record_remove(lines, path), error);
}

static void add_blob(GString *lines, const TmBlob *blob)
{
    if (blob && (blob->state >= TM_BLOB_WHOLE || blob->state == TM_BLOB_DAMAGED))
        tm_record_blob(lines, blob);
}

bool tm_recorder_tree(const TmVfs *vfs, const TmAliases *aliases, TmJournal *next, GError **error)
{
    g_autoptr(GString) batch = tm_record_word(g_string_new(NULL), "clear");
    const TmNode *end = vfs->model ? NULL : tm_tree_live(vfs->tree);
    for (const TmNode *node = tm_node_get(vfs->tree, TM_ROOT); node != end;
         node = tm_node_next(vfs->tree, node)) {
        if (tm_node_content(node).origin.kind == TM_ORIGIN_MADE)
            continue;
        g_autofree char *path = tm_node_path(node, NULL);
        TmState state = state_of(vfs, aliases, tm_node_attrs(vfs->tree, node), tm_node_content(node));
        add_blob(batch, state.blob);
        for (size_t i = 0; i < TM_MAX_SPARES; i++)
            add_blob(batch, state.spares[i]);
        if (tm_record_state(batch, NULL, path, &state)->len < TREE_BATCH)
            continue;
        if (!tm_journal_append(next, batch, error))
            return false;
        g_string_truncate(batch, 0);
    }
    return tm_journal_append(next, batch, error);
}
