#include "vfs/durable/recorder.h"

enum { TREE_BATCH = 256 * 1024 };

const char *tm_alias_of(const TmVfs *vfs, const TmAliases *aliases, TmOrigin origin)
{
    if (origin.kind >= TM_ORIGIN_COMPANION)
        return "";
    if (aliases->tensors && origin.kind == TM_ORIGIN_TENSOR)
        return aliases->tensors[origin.index];
    return !aliases->tensors || aliases->metadata[origin.index] ? tm_origin_name(vfs->origins, origin) : NULL;
}

/* "-" for nothing, or else a colon and the text, which may be empty. */
static void add_optional(GString *out, const char *text)
{
    g_autofree char *field = text ? g_strconcat(":", text, NULL) : g_strdup("-");
    tm_line_text(out, field);
}

/* Ends a record that has its word and its paths. */
static GString *add_state(GString *out, const char *origin, TmAttrs attrs, TmContent content)
{
    tm_line_numbers(out, (uint64_t[]){attrs.mode, attrs.uid, attrs.gid}, 3);
    const struct timespec times[] = {attrs.atime, attrs.mtime, attrs.ctime};
    for (size_t i = 0; i < G_N_ELEMENTS(times); i++)
        tm_line_numbers(out, (uint64_t[]){(uint64_t)times[i].tv_sec, (uint64_t)times[i].tv_nsec}, 2);
    add_optional(out, origin);
    add_optional(out, content.blob ? tm_blob_file_name(content.blob) : NULL);
    g_autoptr(GString) spares = g_string_new(NULL);
    for (size_t i = 0; i < TM_MAX_SPARES && content.spares[i]; i++)
        g_string_append_printf(spares, "%s%s", i ? "/" : "", tm_blob_file_name(content.spares[i]));
    add_optional(out, spares->len ? spares->str : NULL);
    add_optional(out, content.replaces ? content.replaces->name : NULL);
    tm_line_text(out, content.blob && content.blob->state == TM_BLOB_DAMAGED ? "1" : "0");
    return tm_line_end(out);
}

bool tm_recorder_put(TmVfs *vfs, const char *from, const char *path, TmAttrs attrs, TmContent content,
                     GError **error)
{
    g_autoptr(GString) line = g_string_new(from ? "move" : "put");
    if (from)
        tm_line_text(line, from);
    tm_line_text(line, path);
    add_state(line, tm_alias_of(vfs, &vfs->aliases, content.origin), attrs, content);
    return tm_journal_append(&vfs->stage->journal, line, error);
}

bool tm_recorder_node(TmVfs *vfs, const TmNode *node, TmAttrs attrs, TmContent content, GError **error)
{
    g_autofree char *path = tm_node_path(node, NULL);
    return !tm_node_linked(node) || tm_recorder_put(vfs, NULL, path, attrs, content, error);
}

bool tm_recorder_tree(const TmVfs *vfs, const TmAliases *aliases, TmJournal *next, GError **error)
{
    g_autoptr(GString) batch = tm_record(g_string_new(NULL), "clear", NULL);
    const TmNode *end = vfs->model ? NULL : vfs->tree->live;
    for (const TmNode *node = vfs->tree->root; node != end; node = tm_node_next(vfs->tree, node)) {
        TmContent content = tm_node_content(node);
        if (content.origin.kind == TM_ORIGIN_MADE)
            continue;
        tm_record_blob(batch, content.blob);
        for (size_t i = 0; i < TM_MAX_SPARES; i++)
            tm_record_blob(batch, content.spares[i]);
        g_autofree char *path = tm_node_path(node, NULL);
        tm_line_text(g_string_append(batch, "put"), path);
        if (add_state(batch, tm_alias_of(vfs, aliases, content.origin), tm_node_attrs(vfs->tree, node),
                      content)
                ->len < TREE_BATCH)
            continue;
        if (!tm_journal_append(next, batch, error))
            return false;
        g_string_truncate(batch, 0);
    }
    return tm_journal_append(next, batch, error);
}
