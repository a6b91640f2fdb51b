#include "fuse/point.h"

#include "control/utab.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#define TAKEN "%s is already mounted; run 'tensormount unmount' on it first"

bool tm_point_check(const char *path, GError **error)
{
    TmMountInfo info;
    while (tm_mount_find(path, &info, NULL)) {
        if (!tm_mount_is_dead(path))
            return tm_fail(error, EBUSY, TAKEN, path);
        if (!tm_mount_detach(path, true, error))
            return false;
    }
    struct stat st;
    if (stat(path, &st) != 0)
        return errno == ENOENT || tm_fail_errno(error, "the mount point %s", path);
    return S_ISDIR(st.st_mode) || tm_fail(error, ENOTDIR, "the mount point %s is not a folder", path);
}

bool tm_point_mount(TmServer *server, bool *made, GError **error)
{
    const char *path = server->config->mountpoint;
    bool created = mkdir(path, 0777) == 0;
    if (!created && errno != EEXIST)
        return tm_fail_errno(error, "cannot make the mount point %s", path);
    /* Of two that start at once, one gets the lock. Some filesystems have none for a folder. */
    g_auto(TmFd) folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if ((folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        tm_mount_find(path, &server->mount, NULL))
        return tm_fail(error, EBUSY, TAKEN, path);
    *made = created;
    tm_utab_remove(path);
    if (fuse_session_mount(server->fuse, path) != 0) {
        tm_mount_explain_failure(path, error);
        return false;
    }
    if (tm_mount_find(path, &server->mount, error)) {
        tm_utab_add(path);
        return true;
    }
    fuse_session_unmount(server->fuse);
    return false;
}

bool tm_point_is_deserted(TmServer *server)
{
    /* An aborted connection leaves its mount, and files open in it. */
    const char *path = server->config->mountpoint;
    return tm_server_is_cut_off(server) &&
           !(tm_mount_is_on_top(path, &server->mount) && tm_mount_is_dead(path));
}

void tm_point_leave(TmServer *server)
{
    /* libfuse unmounts whatever is at the path. */
    if (!tm_server_is_cut_off(server) && tm_mount_is_on_top(server->config->mountpoint, &server->mount)) {
        fuse_session_unmount(server->fuse);
    } else {
        /* Only unmounting lets libfuse free all it holds, so the static server keeps that to the end. */
        tm_close(fuse_session_fd(server->fuse));
        server->abandoned = true;
    }
    tm_utab_remove(server->config->mountpoint);
}
