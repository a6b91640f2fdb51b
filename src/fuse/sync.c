#include "fuse/sync.h"

#include <fcntl.h>
#include <string.h>

typedef struct {
    fuse_req_t req;
    struct fuse_file_info opened; /* its handle is 0 for an fsync */
} Sync;

bool tm_sync_publishes(fuse_req_t req, fuse_ino_t ino)
{
    TmServer *server = fuse_req_userdata(req);
    return ino == TM_ROOT && server->config->session->output &&
           tm_server_admits(server, fuse_req_ctx(req)->uid, S_IWOTH);
}

bool tm_sync_is_coming(fuse_req_t req, const struct fuse_file_info *info)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/comm", fuse_req_ctx(req)->pid);
    g_autofree char *program = NULL;
    return !(info->flags & O_DIRECTORY) && g_file_get_contents(path, &program, NULL, NULL) &&
           strcmp(program, "sync\n") == 0;
}

static void answer(TmServer *server, Sync *sync, int failure)
{
    TmHandle *handle = (TmHandle *)(uintptr_t)sync->opened.fh; // NOLINT(performance-no-int-to-ptr)
    sync->opened.fh |= TM_FH_PUBLISHED;
    if (failure || !handle)
        fuse_reply_err(sync->req, failure);
    if (handle && (failure || fuse_reply_open(sync->req, &sync->opened) == -ENOENT))
        tm_vfs_release(tm_session_vfs(server->session), handle);
    g_free(sync);
}

static void publish(TmServer *server, void *sync)
{
    g_autoptr(GError) error = NULL;
    tm_server_flush_mappings(server);
    if (tm_session_commit(server->session, NULL, NULL, &error)) {
        answer(server, sync, 0);
        return;
    }
    tm_log(tm_session_log(server->session), "%s", error->message);
    answer(server, sync, error->code == ENOSPC || error->code == EDQUOT ? error->code : EIO);
}

void tm_sync_start(fuse_req_t req, const struct fuse_file_info *opened)
{
    TmServer *server = fuse_req_userdata(req);
    Sync *sync = g_new(Sync, 1);
    *sync = (Sync){req, opened ? *opened : (struct fuse_file_info){0}};
    if (!tm_server_spawn(server, publish, sync))
        answer(server, sync, errno);
}
