#include "publish/migrate/restate.h"

#include "io/lock.h"
#include "publish/migrate/exchange.h"
#include "source/companions/kinds.h"
#include "vfs/content.h"
#include "vfs/durable/whole.h"
#include "vfs/live/names.h"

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
        TmBlob *typed = *blob = tm_blob_create(&vfs->stage->blobs, node->name, error);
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

/* Up to version 4, nearly any file of the source was a companion. */
static bool was_companion(const TmVfs *vfs, const TmNode *node, const char *path, uint64_t version)
{
    const TmModel *model = vfs->model;
    if (!model || tm_role_of(vfs, node) != TM_ROLE_SCRATCH || !tm_node_content(node).blob ||
        tm_names_is_litter(node->name))
        return false;
    if (tm_model_takes(model, path) || version > 4 || !tm_model_has(model, path))
        return tm_model_takes(model, path);
    TmFileKind kind = tm_file_kind(node->name);
    g_autofree char *whole = g_build_filename(model->root, path, NULL);
    return (vfs->source->whole ? kind != TM_FILE_WEIGHTS : kind == TM_FILE_TEXT) &&
           g_file_test(whole, G_FILE_TEST_IS_REGULAR);
}

/* A file at a companion's path was a node of its own, which counted unless the path was covered. */
static void move_to_live(TmVfs *vfs, TmNode *node, const char *path, GHashTable *covered)
{
    if (g_hash_table_contains(covered, path)) {
        tm_node_remove(vfs->tree, node);
        return;
    }
    TmNode *outdated = tm_live_file(vfs, path, TM_ORIGIN_COMPANION);
    if (!outdated)
        return;
    TmNode *folder = outdated->parent;
    TmContent content = tm_node_content(node);
    TmBlob *earlier = tm_node_content(outdated).blob;
    content.origin = (TmOrigin){0};
    if (earlier && earlier->state == TM_BLOB_DURABLE && !content.spares[0])
        content.spares[0] = earlier;
    tm_node_set_content(vfs->tree, node, content);
    tm_node_remove(vfs->tree, outdated);
    tm_node_move(vfs->tree, node, folder, node->name);
}

/* An untouched companion had no node. It was gone if it was covered, or if only the mount had written it. */
static void settle_untouched(TmVfs *vfs, GHashTable *covered)
{
    const TmOutput *output = vfs->config.output;
    tm_live_add_companions(vfs, output->layout);
    for (guint i = 0; i < output->layout->companions->len; i++) {
        const char *path = output->layout->companions->pdata[i];
        TmNode *node = tm_node_at(vfs->tree, vfs->tree->live, path);
        TmMaking made;
        bool added = tm_manifest_find(output->manifest, path, &made) && made.recipe == TM_RECIPE_WRITTEN &&
                     !(output->in_place ? tm_model_has(vfs->model, path)
                                        : g_hash_table_contains(vfs->model->by_path, path));
        if (node && !node->folder && !tm_node_content(node).blob &&
            (added || g_hash_table_contains(covered, path)))
            tm_node_remove(vfs->tree, node);
    }
}

bool tm_restate(TmVfs *vfs, uint64_t version, GHashTable *covered, GError **error)
{
    /* The old journal needs every staged file until the new one is there. */
    TM_HOLDING(&vfs->lock);
    g_autoptr(GPtrArray) written = g_ptr_array_new();
    for (TmNode *node = vfs->tree->root; node->ino; node = tm_node_next(vfs->tree, node))
        if (node->detail && !node->folder)
            g_ptr_array_add(written, node);
    for (guint i = 0; i < written->len; i++) {
        TmNode *node = written->pdata[i];
        if (version <= 4)
            respell_litter(vfs, node);
        if (version <= 4 && !type_voids(vfs, node, error))
            return false;
        g_autofree char *path = tm_node_path(node, NULL);
        if (was_companion(vfs, node, path, version))
            move_to_live(vfs, node, path, covered);
    }
    if (vfs->model)
        settle_untouched(vfs, covered);
    return true;
}
