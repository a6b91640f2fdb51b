#include "vfs/companions.h"

#include "io/io.h"
#include "output/copy.h"
#include "vfs/content.h"
#include "vfs/core.h"
#include "vfs/durable/recorder.h"
#include "vfs/durable/whole.h"

#include <unistd.h>

TmWritten tm_vfs_written(TmVfs *vfs, const char *path)
{
    TM_LOCKED(vfs);
    const TmNode *node = tm_node_at(vfs->tree, tm_tree_live(vfs->tree), path);
    const TmNode *rival = tm_node_at(vfs->tree, tm_node_get(vfs->tree, TM_ROOT), path);
    bool rivalled = rival && !tm_node_is_live(rival) && tm_role_of(vfs, rival) >= TM_ROLE_COMPANION;
    const TmModel *model = vfs->config.model;
    return (TmWritten){
        .node = node ? node->ino : 0,
        .folder = node && node->folder,
        .outdated = rivalled && !g_hash_table_contains(vfs->covered, path),
        .beneath = rivalled || (model && g_hash_table_contains(model->by_path, path)),
    };
}

int tm_vfs_look_up_written(TmVfs *vfs, const char *path, struct stat *st)
{
    TM_LOCKED(vfs);
    TmNode *node = tm_node_at(vfs->tree, tm_tree_live(vfs->tree), path);
    if (!node || node->folder)
        return ENOENT;
    tm_node_ref(node);
    tm_node_stat(vfs->tree, node, st);
    return 0;
}

void tm_vfs_written_names(TmVfs *vfs, const char *path, GHashTable *names)
{
    TM_LOCKED(vfs);
    const TmNode *folder = tm_node_at(vfs->tree, tm_tree_live(vfs->tree), path);
    for (const TmNode *node = folder && folder->folder ? tm_node_get(vfs->tree, folder->first_child) : NULL;
         node; node = tm_node_get(vfs->tree, node->next))
        g_hash_table_add(names, g_strdup(node->name));
}

int tm_vfs_cover(TmVfs *vfs, const char *path)
{
    TM_REAPING(vfs);
    TM_LOCKED(vfs);
    int failure = tm_begin_change(vfs, NULL);
    if (failure || g_hash_table_contains(vfs->covered, path))
        return failure;
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) line = tm_record_cover(g_string_new(NULL), path, true);
    if (!tm_journal_append(&vfs->stage->journal, line, &error))
        return tm_log_failure(vfs->log, path, error);
    g_hash_table_add(vfs->covered, g_strdup(path));
    return 0;
}

static bool fill(TmVfs *vfs, TmBlob *blob, const TmImage *image, GError **error)
{
    if (!tm_blob_use(blob, error))
        return false;
    int fd = blob->fd;
    uint64_t sum = 0;
    tm_unlock(vfs);
    bool ok = tm_image_write(image, fd, NULL, &(TmProgress){0}, error) &&
              (tm_sum_range(fd, 0, image->size, &sum) || tm_fail_errno(error, "cannot read the staged file"));
    tm_lock(vfs);
    tm_blob_done(blob);
    blob->size = image->size;
    blob->sum = sum;
    (void)tm_ranges_add(&blob->written, 0, image->size);
    return ok;
}

static bool put(TmVfs *vfs, TmNode *folder, const char *name, TmBlob *blob, mode_t readers, GError **error)
{
    if (!folder || !tm_node_linked(folder))
        return tm_fail(error, ESTALE, "its folder is gone");
    TmNode *old = tm_node_child(vfs->tree, folder, name);
    TmContent content = {0};
    if (old && old->folder)
        return tm_fail(error, EISDIR, "a folder is in its way");
    if (old && !tm_content_fallback(vfs, tm_node_content(old), tm_role_of(vfs, old), &content, error))
        return false;
    content.blob = blob;
    struct timespec now = tm_now();
    TmAttrs attrs = {S_IFREG | (0644 & readers), getuid(), getgid(), now, now, now};
    g_autofree char *path = tm_node_path(folder, name);
    if (!tm_whole_accept(vfs, blob, error) || !tm_recorder_put(vfs, NULL, path, attrs, content, error))
        return false;
    tm_content_ref(&content);
    if (old)
        tm_node_remove(vfs->tree, old);
    TmNode *node = tm_node_add(vfs->tree, folder, name, false);
    tm_node_set_content(vfs->tree, node, content);
    node->detail->attrs = attrs;
    tm_content_unref(&content);
    return true;
}

int tm_vfs_copy_in(TmVfs *vfs, TmIno parent, const char *name, const TmImage *image, mode_t readers)
{
    TM_REAPING(vfs);
    TM_LOCKED(vfs);
    g_autoptr(GError) error = NULL;
    TmBlob *blob = tm_blob_create(vfs->stage->blobs, name, &error);
    int failure = blob && fill(vfs, blob, image, &error) ? tm_begin_change(vfs, NULL) : 0;
    if (!failure && !error)
        put(vfs, tm_node_get(vfs->tree, parent), name, blob, readers, &error);
    tm_blob_unref(blob);
    return error ? tm_log_failure(vfs->log, name, error) : failure;
}
