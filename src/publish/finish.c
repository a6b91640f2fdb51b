/* The end of a mount. */
#include "format/text.h"
#include "publish/changes.h"
#include "publish/publisher.h"
#include "publish/start.h"
#include "stage/blob.h"
#include "stage/record.h"
#include "stage/rescue.h"
#include "vfs/content.h"

static bool keep_left_out(TmVfs *vfs, const TmPlan *plan, TmReport *report, GError **error)
{
    TM_LOCKED(vfs);
    bool kept = false;
    TmIno previous = 0;
    for (guint i = 0; i < plan->left_out->len; i++) {
        const TmLeftOut *entry = &g_array_index(plan->left_out, TmLeftOut, i);
        TmNode *node = tm_node_get(vfs, entry->ino);
        uint64_t size = tm_node_size(vfs, node);
        if (entry->stored || size == 0 || entry->ino == previous)
            continue;
        if ((!tm_node_content(node).blob && !tm_content_restage(vfs, node, size, true, error)) ||
            !tm_rescue(vfs, tm_file_path(node->detail->blob->file), entry->path, error))
            return tm_fail_prefix(error, "published, but cannot keep %s: ", entry->path);
        previous = entry->ino;
        kept = true;
    }
    g_autofree char *folder = tm_rescue_folder(vfs);
    if (kept)
        tm_append_line(report->left_out, "the files that were left out are kept in %s/", folder);
    return true;
}

bool tm_vfs_finish(TmVfs *vfs, bool discard, TmReport *report, GError **error)
{
    tm_autosave_stop(vfs);
    if (!vfs->output)
        return true;
    g_autoptr(TmPlan) plan = NULL;
    bool ok = discard ? tm_output_settle(vfs->output, error)
                      : tm_publish(vfs, TM_PUBLISH_LAST, NULL, report, &plan, error) &&
                            keep_left_out(vfs, plan, report, error);
    if (!ok) {
        if (error && *error) {
            g_autoptr(GError) cause = g_steal_pointer(error);
            tm_set_error(error, cause->code, "%s; the changes wait in %s for the same mount command",
                         cause->message, tm_output_workdir(vfs->output)->path);
        }
        return false;
    }
    vfs->finished = true;
    return tm_session_erase(vfs, error) ||
           tm_fail_prefix(error, "the output is in order, but its work folder stays: ");
}
