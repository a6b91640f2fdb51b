#include "fuse/sync.h"

bool tm_sync_publishes(fuse_req_t req, fuse_ino_t ino)
{
    TmServer *server = fuse_req_userdata(req);
    return ino == TM_ROOT && server->config->session->output &&
           tm_server_admits(server, fuse_req_ctx(req)->uid, S_IWOTH);
}

static void publish(TmServer *server, void *req)
{
    g_autoptr(GError) error = NULL;
    tm_server_flush_mappings(server);
    if (tm_session_sync(server->session, &error)) {
        fuse_reply_err(req, 0);
        return;
    }
    tm_log(server->session->log, "%s", error->message);
    fuse_reply_err(req, error->code == ENOSPC || error->code == EDQUOT ? error->code : EIO);
}

void tm_sync_start(fuse_req_t req)
{
    if (!tm_server_spawn(fuse_req_userdata(req), publish, req))
        fuse_reply_err(req, errno);
}
