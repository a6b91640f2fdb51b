#include "vfs/resume.h"

#include "stage/blob.h"
#include "stage/replay.h"
#include "stage/rescue.h"
#include "vfs/content.h"

#include <unistd.h>

/* Takes the size from the file. *exists is false if a power cut or a clean-up took it. */
static bool measure(TmBlob *blob, struct stat *st, bool *exists, GError **error)
{
    *exists = lstat(tm_file_path(blob->file), st) == 0;
    blob->size = *exists ? (uint64_t)st->st_size : 0;
    blob->precious = true;
    return *exists || errno == ENOENT || tm_fail_errno(error, "%s", tm_file_path(blob->file));
}

static bool restore_file(TmVfs *vfs, TmNode *node, GError **error)
{
    TmContent content = tm_node_content(node);
    struct stat st;
    bool exists = true;
    if (content.spare && !measure(content.spare, &st, &exists, error))
        return false;
    if (!exists) {
        content.spare = NULL;
        tm_node_set_content(vfs, node, content);
    }
    if (!content.blob)
        return true;
    if (!measure(content.blob, &st, &exists, error))
        return false;
    if (!exists) {
        g_autofree char *path = tm_node_path(node, NULL);
        tm_log(vfs, "%s: its staged file is gone, so it is empty", path);
        return tm_write_file(tm_file_path(content.blob->file), "", 0, error);
    }
    /* Writes leave no record. */
    TmAttrs *attrs = &node->detail->attrs;
    if (st.st_mtim.tv_sec > attrs->ctime.tv_sec ||
        (st.st_mtim.tv_sec == attrs->ctime.tv_sec && st.st_mtim.tv_nsec > attrs->ctime.tv_nsec))
        attrs->mtime = attrs->ctime = st.st_mtim;
    /* The output may hold it, and then a failed edit must not cost it. */
    content.blob->sealed = vfs->has_published && tm_judge(content, tm_role_of(node), NULL) == TM_VERDICT_GOOD;
    return true;
}

/* A file that no record names is the start of a call that never returned, unless records were lost. */
static bool sweep(TmVfs *vfs, GHashTable *blobs, bool damaged, GError **error)
{
    g_autoptr(GPtrArray) names = tm_list_folder(vfs->staged, error);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        if (g_hash_table_contains(blobs, name))
            continue;
        g_autofree char *path = g_build_filename(vfs->staged, name, NULL);
        if (!(damaged ? tm_rescue(vfs, path, name, error) : tm_remove_all(path, error)))
            return false;
        g_autofree char *folder = tm_rescue_folder(vfs);
        if (damaged)
            tm_log(vfs, "the journal lost its end, and with it the name of %s, which is kept in %s/", name,
                   folder);
    }
    return names != NULL;
}

static bool restore(TmVfs *vfs, GHashTable *blobs, bool damaged, GError **error)
{
    if (!tm_replay(vfs, &vfs->journal, blobs, error))
        return false;
    for (TmNode *node = tm_node_get(vfs, TM_ROOT); node; node = tm_node_next(node))
        if (!restore_file(vfs, node, error))
            return false;
    return sweep(vfs, blobs, damaged, error) && (ftruncate(vfs->journal.fd, (off_t)vfs->journal.end) == 0 ||
                                                 tm_fail_errno(error, "cannot repair the journal"));
}

bool tm_resume(TmVfs *vfs, bool damaged, GError **error)
{
    g_autoptr(GHashTable) blobs = g_hash_table_new(g_str_hash, g_str_equal);
    bool ok = restore(vfs, blobs, damaged, error);
    g_autoptr(GList) named = g_hash_table_get_values(blobs);
    for (GList *blob = named; blob; blob = blob->next)
        tm_blob_unref(vfs, blob->data);
    if (!ok) {
        g_clear_pointer(&vfs->doomed, g_ptr_array_unref);
        return false;
    }
    vfs->changes++;
    vfs->changed_at = g_get_monotonic_time();
    tm_log(vfs, "resumed the changes of an earlier mount from %s", tm_output_workdir(vfs->output)->path);
    return true;
}
