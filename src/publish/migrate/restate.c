#include "publish/migrate/restate.h"

#include "source/companions/kinds.h"
#include "source/discover.h"
#include "vfs/content.h"
#include "vfs/durable/whole.h"

#include <string.h>

static bool fill_typed(TmVfs *vfs, TmBlob *blob, const TmTensor *tensor, GError **error)
{
    const TmNpyStyle raw = {.raw = true};
    if (!tm_blob_use(blob, error))
        return false;
    blob->size = blob->written.prefix = tm_view_size(tensor, &raw);
    bool ok = tm_view_write(tensor, &raw, blob->size, blob->fd, NULL, error) &&
              (tm_sum_range(blob->fd, 0, blob->size, &blob->sum) ||
               tm_fail_errno(error, "cannot read the staged file"));
    tm_blob_done(blob);
    return ok && tm_whole_secure(vfs, blob, error);
}

/* One-byte voids had the type of the 8-bit float that they replaced. Each gets a header that says so. */
static bool type_voids(TmVfs *vfs, TmNode *node, GError **error)
{
    TmContent content = tm_node_content(node);
    const TmDtype *type = content.replaces;
    for (size_t i = 0; type && type->kind == TM_KIND_FLOAT && type->bits == 8 && i <= TM_MAX_SPARES; i++) {
        TmBlob **blob = i < TM_MAX_SPARES ? &content.spares[i] : &content.blob;
        if (!*blob || (*blob)->state != TM_BLOB_DURABLE)
            continue;
        if (!tm_blob_parse(*blob, error))
            return false;
        if (!tm_blob_is_complete(*blob) || (*blob)->npy.typing == TM_NPY_TYPED)
            continue;
        TmTensor tensor = (*blob)->npy.tensor;
        tensor.dtype = type;
        TmBlob *typed = *blob = tm_blob_create(vfs->stage->blobs, node->name, error);
        bool ok = typed && fill_typed(vfs, typed, &tensor, error);
        if (ok)
            tm_node_set_content(vfs->tree, node, content);
        tm_blob_unref(typed);
        if (!ok)
            return false;
    }
    return true;
}

/* ._NAME.npy was a tensor. Its other spelling still is. */
static void respell_litter(TmVfs *vfs, TmNode *node)
{
    TmBlob *blob = tm_node_content(node).blob;
    g_autofree char *name = g_strconcat("%2E", node->name + 1, NULL);
    if (tm_names_is_litter(node->name) && tm_names_is_tensor(node->name) &&
        (!blob || tm_blob_is_complete(blob)) && !tm_node_child(vfs->tree, node->parent, name))
        tm_node_move(vfs->tree, node, node->parent, name);
}

static bool was_companion(const TmVfs *vfs, const TmNode *node, const char *path)
{
    const TmModel *model = vfs->config.model;
    if (!model || tm_role_of(vfs, node) != TM_ROLE_SCRATCH || !tm_model_has(model, path))
        return false;
    TmFileKind kind = tm_file_kind(node->name);
    g_autofree char *whole = g_build_filename(model->root, path, NULL);
    return (vfs->source->whole ? kind != TM_FILE_WEIGHTS : kind == TM_FILE_TEXT) &&
           g_file_test(whole, G_FILE_TEST_IS_REGULAR);
}

/* Nearly any file of the source was a companion, which a file at its path replaced. In the live model it
 * still does. */
static void move_to_live(TmVfs *vfs, TmNode *node, const char *path)
{
    if (g_hash_table_contains(vfs->covered, path)) {
        tm_node_remove(vfs->tree, node);
        return;
    }
    g_autofree char *live = g_build_filename(TM_LIVE_NAME, path, NULL);
    g_auto(GStrv) names = g_strsplit(live, "/", 0);
    TmNode *folder = tm_node_get(vfs->tree, TM_ROOT);
    for (char **name = names; name[1] && folder->folder; name++) {
        TmNode *child = tm_node_child(vfs->tree, folder, *name);
        folder = child ? child : tm_node_add(vfs->tree, folder, *name, true);
    }
    TmNode *outdated = tm_node_child(vfs->tree, folder, node->name);
    if (!folder->folder || (outdated && outdated->folder))
        return;
    if (outdated)
        tm_node_remove(vfs->tree, outdated);
    tm_node_move(vfs->tree, node, folder, node->name);
    g_hash_table_add(vfs->covered, g_strdup(path));
    tm_log(vfs->log, "what you wrote as %s is now %s", path, live);
}

bool tm_restate(TmVfs *vfs, GError **error)
{
    TM_LOCKED(vfs);
    g_autoptr(GPtrArray) written = g_ptr_array_new();
    for (TmNode *node = tm_node_get(vfs->tree, TM_ROOT); node; node = tm_node_next(vfs->tree, node))
        if (node->detail && !node->folder && !tm_node_is_live(node))
            g_ptr_array_add(written, node);
    for (guint i = 0; i < written->len; i++) {
        TmNode *node = written->pdata[i];
        respell_litter(vfs, node);
        if (!type_voids(vfs, node, error))
            return false;
        g_autofree char *path = tm_node_path(node, NULL);
        if (was_companion(vfs, node, path))
            move_to_live(vfs, node, path);
    }
    return true;
}
