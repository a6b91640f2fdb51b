#include "vfs/named/tensors.h"

#include "format/text.h"
#include "vfs/content.h"
#include "vfs/durable/recorder.h"
#include "vfs/plan.h"

static bool is_text(const char *name)
{
    g_auto(GStrv) pieces = g_strsplit(name, TM_NUL, 0);
    g_autofree char *joined = g_strjoinv(" ", pieces);
    return g_utf8_validate(joined, -1, NULL);
}

static char *path_of(TmVfs *vfs, const char *name, GError **error)
{
    if (!(is_text(name) || tm_fail(error, EINVAL, "the name is not valid UTF-8")) ||
        !tm_checkpoint_check_name(vfs->source, name, error))
        return NULL;
    GString *path = g_string_new(NULL);
    tm_checkpoint_path(vfs->source, name, &vfs->tree->names, path);
    return g_string_free(path, FALSE);
}

char *tm_tensor_path(TmVfs *vfs, const char *name, GError **error)
{
    TM_LOCKED(vfs);
    return path_of(vfs, name, error);
}

/* Pairs of a path and the free one that it should have. */
static GPtrArray *find_misspelled(TmVfs *vfs)
{
    TM_LOCKED(vfs);
    TmTree *tree = vfs->tree;
    GPtrArray *moves = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) claimed = g_hash_table_new(g_str_hash, g_str_equal);
    for (const TmNode *node = tree->root; node != tree->live; node = tm_node_next(tree, node)) {
        bool changed = node->detail && tm_role_of(vfs, node) == TM_ROLE_TENSOR;
        g_autofree char *name = changed ? tm_node_tensor_name(tree, node, NULL) : NULL;
        g_autofree char *path = name ? path_of(vfs, name, NULL) : NULL;
        if (!path || tm_node_at(tree, tree->root, path) || g_hash_table_contains(claimed, path))
            continue;
        g_hash_table_add(claimed, path);
        g_ptr_array_add(moves, tm_node_path(node, NULL));
        g_ptr_array_add(moves, g_steal_pointer(&path));
    }
    return moves;
}

static bool clear_scratch(TmVfs *vfs, GError **error)
{
    tm_lock(vfs);
    bool left = tm_node_child(vfs->tree, vfs->tree->root, TM_ARRIVING) != NULL;
    tm_unlock(vfs);
    return !left || tm_path_remove(vfs, TM_ARRIVING, error);
}

bool tm_tensors_tidy(TmVfs *vfs, GError **error)
{
    g_autoptr(GPtrArray) moves = find_misspelled(vfs);
    /* One that cannot be moved is no tensor, and will be left out. */
    for (guint i = 0; i < moves->len; i += 2)
        (void)tm_path_move(vfs, moves->pdata[i], moves->pdata[i + 1], NULL);
    return clear_scratch(vfs, error);
}

bool tm_snapshot_take(TmVfs *vfs, const char *name, TmSnapshot *snapshot, GError **error)
{
    TM_LOCKED(vfs);
    g_autofree char *path = path_of(vfs, name, NULL);
    const TmNode *node = path ? tm_node_at(vfs->tree, vfs->tree->root, path) : NULL;
    TmContent content = {0};
    if (node && !node->folder && !tm_node_value(vfs, node, &content, error))
        return false;
    if (!content.blob && !content.origin.kind)
        return tm_fail(error, ENOENT, "no tensor of that name");
    tm_content_ref(&content);
    const TmBlob *blob = tm_blob_hold(content.blob);
    *snapshot = (TmSnapshot){blob ? blob->npy.tensor : *tm_origin_tensor(vfs->origins, content.origin),
                             content, tm_node_attrs(vfs->tree, node)};
    snapshot->tensor.name = name;
    return true;
}

void tm_snapshot_drop(TmVfs *vfs, TmSnapshot *snapshot)
{
    TM_LOCKED(vfs);
    tm_blob_let_go(snapshot->content.blob);
    tm_content_unref(&snapshot->content);
    snapshot->content = (TmContent){0};
}

/* No blob is the content of two files. A commit in place may have left the journal no name for an origin. */
static bool can_move(const TmVfs *vfs, TmContent content)
{
    if (!content.blob)
        return tm_alias_of(vfs, &vfs->aliases, content.origin) != NULL;
    const TmNode *node = tm_node_get(vfs->tree, content.blob->node);
    return !(node && tm_node_linked(node) && tm_node_content(node).blob == content.blob);
}

/* The journal may have been written anew since its blobs left the tree. */
static bool bring_back(TmVfs *vfs, const TmSnapshot *snapshot, bool *placed, GError **error)
{
    TM_LOCKED(vfs);
    TmContent content = snapshot->content;
    *placed = can_move(vfs, content);
    if (!*placed)
        return true;
    int failure = tm_begin_change(vfs, NULL);
    if (failure)
        return tm_fail(error, failure, "cannot write the journal: %s", g_strerror(failure));
    g_autoptr(GString) blobs = tm_record_blob(g_string_new(NULL), content.blob);
    for (size_t i = 0; i < TM_MAX_SPARES; i++)
        tm_record_blob(blobs, content.spares[i]);
    if ((blobs->len && !tm_journal_append(&vfs->stage->journal, blobs, error)) ||
        !tm_recorder_put(vfs, NULL, TM_ARRIVING, snapshot->attrs, content, error))
        return false;
    TmNode *node = tm_node_add(vfs->tree, vfs->tree->root, TM_ARRIVING, false);
    tm_node_set_content(vfs->tree, node, content);
    node->detail->attrs = snapshot->attrs;
    return true;
}

bool tm_snapshot_place(TmVfs *vfs, const TmSnapshot *snapshot, const char *path, bool *placed, GError **error)
{
    if (!clear_scratch(vfs, error) || !bring_back(vfs, snapshot, placed, error))
        return false;
    if (!*placed || tm_path_move(vfs, TM_ARRIVING, path, error))
        return true;
    (void)clear_scratch(vfs, NULL);
    return false;
}
