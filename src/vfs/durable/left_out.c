#include "vfs/durable/left_out.h"

#include "format/text.h"
#include "stage/rescue.h"
#include "vfs/restage.h"

/* Gives it a staged file that holds all of it. */
static bool make_plain(TmVfs *vfs, TmNode *node, uint64_t size, GError **error)
{
    const TmBlob *blob = tm_node_content(node).blob;
    if (!blob)
        return tm_restage(vfs, node, size, error);
    return !blob->stub || tm_stub_restore(blob->stub, size, tm_file_path(blob->file), error);
}

bool tm_vfs_keep_left_out(TmVfs *vfs, const TmPlan *plan, GString *lines, GError **error)
{
    TM_LOCKED(vfs);
    const char *output = vfs->stage->output;
    bool kept = false;
    TmIno previous = 0;
    for (guint i = 0; i < plan->left_out->len; i++) {
        const TmLeftOut *entry = &g_array_index(plan->left_out, TmLeftOut, i);
        TmNode *node = tm_node_get(vfs->tree, entry->ino);
        uint64_t size = tm_node_size(vfs->tree, node);
        if (entry->stored || size == 0 || entry->ino == previous)
            continue;
        mode_t readers =
            tm_readers(tm_node_attrs(vfs->tree, node).mode) & tm_checkpoint_tree_readers(vfs->source);
        if (!make_plain(vfs, node, size, error) ||
            !tm_rescue(output, tm_file_path(node->detail->content.blob->file), entry->path, readers, error))
            return tm_fail_prefix(error, "published, but cannot keep %s: ", entry->path);
        previous = entry->ino;
        kept = true;
    }
    g_autofree char *folder = tm_rescue_folder(output);
    if (kept)
        tm_append_line(lines, "the files that were left out are kept in %s/", folder);
    return true;
}
