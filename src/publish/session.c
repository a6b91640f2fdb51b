/* The making and freeing of the whole. */
#include "publish/publisher.h"
#include "publish/start.h"
#include "vfs/content.h"
#include "vfs/handle.h"

static bool open_read_only(TmVfs *vfs, GError **error)
{
    if (!tm_session_open_sources(vfs, (const char *const *)vfs->config->sources, error))
        return false;
    tm_tree_build(vfs);
    return true;
}

static bool start(TmVfs *vfs, GError **error)
{
    TM_LOCKED(vfs);
    if (!(vfs->config->output ? tm_session_open(vfs, error) : open_read_only(vfs, error)))
        return false;
    for (guint i = 0; i < vfs->source->warnings->len; i++)
        tm_log(vfs, "warning: %s", (char *)vfs->source->warnings->pdata[i]);
    return true;
}

TmVfs *tm_vfs_new(const TmVfsConfig *config, GError **error)
{
    g_autoptr(TmVfs) vfs = g_new(TmVfs, 1);
    *vfs = (TmVfs){
        .config = config,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .publish_lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .autosave_wake = PTHREAD_COND_INITIALIZER,
        .handles = g_hash_table_new(NULL, NULL),
        .removed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .journal.fd = -1,
    };
    tm_names_init(&vfs->names, config->tree);
    return start(vfs, error) ? g_steal_pointer(&vfs) : NULL;
}

bool tm_vfs_announce(TmVfs *vfs, const char *address, GError **error)
{
    return !vfs->output || tm_workdir_announce(tm_output_workdir(vfs->output), address, error);
}

void tm_vfs_free(TmVfs *vfs)
{
    tm_autosave_stop(vfs);
    /* An unmount can swallow the last releases. */
    g_autoptr(GList) handles = g_hash_table_get_keys(vfs->handles);
    for (GList *handle = handles; handle; handle = handle->next)
        tm_handle_free(vfs, handle->data);
    tm_removed_forget(vfs, false);
    tm_tree_free(vfs);
    /* Freeing the tree doomed every blob, but they are the next mount's to resume. */
    g_clear_pointer(&vfs->doomed, g_ptr_array_unref);
    /* An untouched work folder would do no harm, so an error is of no interest. */
    if (vfs->erasable && !vfs->finished && vfs->changes == 0 && !vfs->has_published)
        (void)(tm_output_settle(vfs->output, NULL) && tm_session_erase(vfs, NULL));

    tm_journal_close(&vfs->journal);
    g_clear_pointer(&vfs->published, tm_plan_unref);
    g_clear_pointer(&vfs->reported, tm_plan_unref);
    g_clear_pointer(&vfs->output, tm_output_free);
    g_clear_pointer(&vfs->source, tm_checkpoint_free);
    g_hash_table_unref(vfs->handles);
    g_hash_table_unref(vfs->removed);
    g_queue_clear_full(&vfs->messages, g_free);
    tm_names_clear(&vfs->names);
    g_free((void *)vfs->stored_as);
    g_free(vfs->staged);
    g_free(vfs);
}
