#include "vfs/core.h"

#include "stage/record.h"
#include "vfs/tree.h"

#include <unistd.h>

enum { KEPT_MESSAGES = 100 };

void tm_lock(TmVfs *vfs)
{
    pthread_mutex_lock(&vfs->lock);
}

void tm_unlock(TmVfs *vfs)
{
    g_autoptr(GPtrArray) doomed = g_steal_pointer(&vfs->doomed);
    pthread_mutex_unlock(&vfs->lock);
    /* One that stays is swept with the work folder, or by the next resume. */
    for (guint i = 0; doomed && i < doomed->len; i++)
        (void)unlink(doomed->pdata[i]);
}

static void add_message(TmVfs *vfs, char *message)
{
    if (g_strcmp0(message, g_queue_peek_tail(&vfs->messages)) == 0) {
        g_free(message);
        return;
    }
    if (vfs->config->log)
        vfs->config->log(message);
    g_queue_push_tail(&vfs->messages, message);
    if (vfs->messages.length > KEPT_MESSAGES)
        g_free(g_queue_pop_head(&vfs->messages));
}

void tm_log(TmVfs *vfs, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add_message(vfs, g_strdup_vprintf(format, args));
    va_end(args);
}

void tm_vfs_log(TmVfs *vfs, const char *format, ...)
{
    TM_LOCKED(vfs);
    va_list args;
    va_start(args, format);
    add_message(vfs, g_strdup_vprintf(format, args));
    va_end(args);
}

int tm_log_failure(TmVfs *vfs, const char *path, const GError *error)
{
    tm_log(vfs, "%s%s%s", path ? path : "", path ? ": " : "", error->message);
    /* The caller would take these to be about its own file, and the kernel ENOSYS about the mount. */
    return error->code == ENOENT || error->code == ENOSYS || error->code <= 0 ? EIO : error->code;
}

/* The unmount that the last publish was for has not happened, so the blobs matter again. */
static bool catch_up_syncing(TmVfs *vfs, GError **error)
{
    if (syncfs(vfs->journal.fd) != 0)
        return tm_fail_errno(error, "cannot sync %s", vfs->staged);
    vfs->unsynced = !tm_record_synced(vfs, error);
    return !vfs->unsynced;
}

int tm_begin_change(TmVfs *vfs, const TmNode *node)
{
    if (!vfs->output)
        return EROFS;
    while (vfs->gate || (node && node->detail && node->detail->busy))
        pthread_cond_wait(&vfs->changed, &vfs->lock);
    vfs->changes++;
    vfs->changed_at = g_get_monotonic_time();
    g_autoptr(GError) error = NULL;
    return !vfs->unsynced || catch_up_syncing(vfs, &error) ? 0 : tm_log_failure(vfs, NULL, error);
}

void tm_close_gate(TmVfs *vfs)
{
    vfs->gate = true;
    while (vfs->busy)
        pthread_cond_wait(&vfs->changed, &vfs->lock);
}

void tm_open_gate(TmVfs *vfs)
{
    vfs->gate = false;
    pthread_cond_broadcast(&vfs->changed);
}

struct timespec tm_now(void)
{
    int64_t now = g_get_real_time();
    return (struct timespec){.tv_sec = now / G_USEC_PER_SEC, .tv_nsec = now % G_USEC_PER_SEC * 1000};
}
