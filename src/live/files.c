/* Opening, reading and closing in the live model. */
#include "live/edit.h"
#include "vfs/core.h"

#include <fcntl.h>

int tm_live_open(TmLive *live, TmIno ino, int flags, pid_t caller, TmOpened *opened)
{
    if (!tm_live_owns(ino))
        return tm_vfs_open(live->vfs, ino, flags, caller, opened);
    struct stat st;
    g_autofree char *path = tm_inodes_get(live->inodes, ino, &st);
    if (!path)
        return ESTALE;
    if ((flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC))
        return S_ISDIR(st.st_mode) ? EISDIR : tm_live_make_node(live, ino);
    int failure = 0;
    bool cached = false;
    g_autoptr(TmSnapshot) now = tm_live_snapshot(live, &failure);
    TmLiveHandle *handle =
        failure ? NULL : tm_inodes_open(live->inodes, ino, S_ISDIR(st.st_mode) ? NULL : now, &cached);
    if (!handle)
        return failure ? failure : ESTALE;
    /* Without this the kernel would serve a changed source from its cache, or not, by chance. */
    g_autoptr(GError) error = NULL;
    if (handle->shown && !tm_shown_check(handle->shown, &error)) {
        tm_live_release(live, &handle->base);
        return tm_log_failure(live->vfs->log, NULL, error);
    }
    *opened = (TmOpened){&handle->base, handle->shown ? handle->shown->image->size : 0, .unchanged = cached};
    return 0;
}

int tm_live_read(TmLive *live, TmHandle *handle, size_t size, uint64_t offset, TmSlice *slice)
{
    if (handle->node)
        return tm_vfs_read(live->vfs, handle, size, offset, slice);
    const TmShown *shown = ((TmLiveHandle *)handle)->shown;
    if (!shown)
        return EISDIR;
    size = offset < shown->image->size ? MIN(size, shown->image->size - offset) : 0;
    g_autoptr(GError) error = NULL;
    /* The kernel's read-ahead asks for too little at a time to pay for a mapping. */
    if (tm_image_read(shown->image, tm_slice_allocate(slice, size), size, offset, &error) >= 0)
        return 0;
    g_autofree char *path = g_build_filename(TM_LIVE_NAME, shown->file->path, NULL);
    return tm_log_failure(live->vfs->log, path, error);
}

/* For a folder, that makes the names in it durable. */
int tm_live_fsync(TmLive *live, TmHandle *handle)
{
    if (handle->node)
        return tm_vfs_fsync(live->vfs, handle);
    TmVfs *vfs = live->vfs;
    TM_REAPING(vfs);
    TM_LOCKED(vfs);
    g_autoptr(GError) error = NULL;
    return !vfs->stage || tm_stage_sync(vfs->stage, &vfs->lock, &error)
               ? 0
               : tm_log_failure(vfs->log, NULL, error);
}

void tm_live_release(TmLive *live, TmHandle *handle)
{
    if (handle->node) {
        tm_vfs_release(live->vfs, handle);
    } else {
        tm_inodes_close(live->inodes, (TmLiveHandle *)handle);
        tm_reap(live->vfs);
    }
}
