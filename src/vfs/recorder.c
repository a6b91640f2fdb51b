#include "vfs/recorder.h"

enum { TREE_BATCH = 256 * 1024 };

const char *tm_alias_of(const TmVfs *vfs, const TmAliases *aliases, TmOrigin origin)
{
    if (aliases->tensors && origin.kind == TM_ORIGIN_TENSOR)
        return aliases->tensors[origin.index];
    return !aliases->tensors || aliases->metadata ? tm_origin_name(vfs->origins, origin) : NULL;
}

static TmState state_of(const TmVfs *vfs, const TmAliases *aliases, TmAttrs attrs, TmContent content)
{
    return (TmState){attrs, tm_alias_of(vfs, aliases, content.origin), content.blob, content.spare,
                     content.replaces};
}

bool tm_recorder_put(TmVfs *vfs, const char *from, const char *path, TmAttrs attrs, TmContent content,
                     GError **error)
{
    g_autoptr(GString) lines = g_string_new(NULL);
    TmState state = state_of(vfs, &vfs->aliases, attrs, content);
    return tm_journal_append(tm_stage_journal(vfs->stage), tm_record_state(lines, from, path, &state), error);
}

bool tm_recorder_node(TmVfs *vfs, const TmNode *node, TmAttrs attrs, TmContent content, GError **error)
{
    g_autofree char *path = tm_node_path(node, NULL);
    return !tm_node_linked(node) || tm_recorder_put(vfs, NULL, path, attrs, content, error);
}

bool tm_recorder_remove(TmVfs *vfs, const char *path, GError **error)
{
    g_autoptr(GString) lines = g_string_new(NULL);
    return tm_journal_append(tm_stage_journal(vfs->stage), tm_record_remove(lines, path), error);
}

bool tm_recorder_tree(const TmVfs *vfs, const TmAliases *aliases, TmJournal *draft, GError **error)
{
    g_autoptr(GString) batch = tm_record_clear(g_string_new(NULL));
    for (const TmNode *node = tm_node_get(vfs->tree, TM_ROOT); node; node = tm_node_next(node)) {
        g_autofree char *path = tm_node_path(node, NULL);
        TmState state = state_of(vfs, aliases, tm_node_attrs(vfs->tree, node), tm_node_content(node));
        if (tm_record_state(batch, NULL, path, &state)->len < TREE_BATCH)
            continue;
        if (!tm_journal_append(draft, batch, error))
            return false;
        g_string_truncate(batch, 0);
    }
    return tm_journal_append(draft, batch, error);
}
