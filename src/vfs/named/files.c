#include "vfs/named/files.h"

#include "vfs/core.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* The nodes on the way to a file, each of which has been looked up. */
typedef struct {
    TmVfs *vfs;
    GArray *nodes;
    TmIno folder;
    const char *name;
} Way;

static void way_clear(Way *way)
{
    for (guint i = 0; way->nodes && i < way->nodes->len; i++)
        tm_vfs_forget(way->vfs, g_array_index(way->nodes, TmIno, i), 1);
    g_clear_pointer(&way->nodes, g_array_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Way, way_clear)

/* Turns the result of an operation into an error, with the cause that it logged. */
static bool succeeded(TmVfs *vfs, int failure, GError **error)
{
    g_autofree char *cause = tm_log_take_cause(vfs->log);
    return !failure || tm_fail(error, failure, "%s", cause ? cause : g_strerror(failure));
}

/* Looks a name up, and makes it with `mode` if it is missing, unless that is 0. */
static int step(Way *way, const char *name, mode_t mode, TmIno *ino)
{
    struct stat st;
    int failure = tm_vfs_lookup(way->vfs, way->folder, name, &st);
    if (failure == ENOENT && mode)
        failure = tm_vfs_make(way->vfs, way->folder, name, mode, getuid(), getgid(), &st);
    if (!failure) {
        *ino = st.st_ino;
        g_array_append_val(way->nodes, *ino);
    }
    return failure;
}

static int find_way(TmVfs *vfs, const char *path, bool make, Way *way)
{
    *way = (Way){vfs, g_array_new(FALSE, FALSE, sizeof(TmIno)), TM_ROOT, path};
    int failure = 0;
    for (const char *slash; !failure && (slash = strchr(way->name, '/')); way->name = slash + 1) {
        g_autofree char *name = g_strndup(way->name, (gsize)(slash - way->name));
        failure = step(way, name, make ? S_IFDIR | ACCESSPERMS : 0, &way->folder);
    }
    return failure;
}

/* `mode` is 0 for reading. */
static bool open_path(TmVfs *vfs, const char *path, mode_t mode, TmOpened *opened, GError **error)
{
    g_auto(Way) way = {0};
    TmIno ino = 0;
    int failure = find_way(vfs, path, mode != 0, &way);
    if (!failure)
        failure = step(&way, way.name, mode, &ino);
    if (!failure)
        failure = tm_vfs_open(vfs, ino, mode ? O_WRONLY | O_TRUNC : O_RDONLY, getpid(), opened);
    return succeeded(vfs, failure, error);
}

static bool fill(TmVfs *vfs, TmHandle *handle, const TmFilling *filling, TmProgress *progress, GError **error)
{
    gsize start = 0;
    const void *head = g_bytes_get_data(filling->head, &start);
    g_autofree void *room = g_malloc(MIN(filling->size, TM_PIECE));
    bool ok = succeeded(vfs, tm_vfs_write(vfs, handle, head, start, 0, false), error);
    for (uint64_t done = 0; ok && done < filling->size; done += TM_PIECE) {
        size_t size = MIN(filling->size - done, TM_PIECE);
        const void *piece = filling->give(filling->data, room, size, done, error);
        ok = piece && succeeded(vfs, tm_vfs_write(vfs, handle, piece, size, start + done, false), error) &&
             tm_progress_add(progress, size, error);
    }
    return ok && succeeded(vfs, tm_vfs_flush(vfs, handle, getpid()), error);
}

bool tm_path_write(TmVfs *vfs, const char *path, const TmFilling *filling, TmProgress *progress,
                   GError **error)
{
    TmOpened opened = {0};
    if (!open_path(vfs, path, S_IFREG | (DEFFILEMODE & filling->readers), &opened, error))
        return false;
    bool ok = fill(vfs, opened.handle, filling, progress, error);
    tm_vfs_release(vfs, opened.handle);
    return ok;
}

bool tm_path_replace(TmVfs *vfs, const char *path, const TmFilling *filling, TmProgress *progress,
                     GError **error)
{
    if (tm_path_write(vfs, TM_ARRIVING, filling, progress, error) &&
        tm_path_move(vfs, TM_ARRIVING, path, error))
        return true;
    /* If it stays, the next one is written over it, or it is left out. */
    (void)tm_path_remove(vfs, TM_ARRIVING, NULL);
    return false;
}

GBytes *tm_path_read(TmVfs *vfs, const char *path, size_t limit, GError **error)
{
    TmOpened opened = {0};
    if (!open_path(vfs, path, 0, &opened, error))
        return NULL;
    g_auto(TmSlice) slice = {0};
    int failure = opened.size > limit ? EFBIG : tm_vfs_read(vfs, opened.handle, opened.size, 0, &slice);
    tm_vfs_release(vfs, opened.handle);
    if (!succeeded(vfs, failure, error))
        return NULL;
    GByteArray *all = g_byte_array_new();
    for (int i = 0; i < slice.count; i++)
        g_byte_array_append(all, slice.pieces[i].iov_base, (guint)slice.pieces[i].iov_len);
    return g_byte_array_free_to_bytes(all);
}

bool tm_path_move(TmVfs *vfs, const char *from, const char *to, GError **error)
{
    g_auto(Way) old = {0};
    g_auto(Way) new = {0};
    int failure = find_way(vfs, from, false, &old);
    if (!failure)
        failure = find_way(vfs, to, true, &new);
    if (!failure)
        failure = tm_vfs_rename(vfs, old.folder, old.name, new.folder, new.name, true);
    return succeeded(vfs, failure, error);
}

bool tm_path_remove(TmVfs *vfs, const char *path, GError **error)
{
    g_auto(Way) way = {0};
    int failure = find_way(vfs, path, false, &way);
    return succeeded(vfs, failure ? failure : tm_vfs_remove(vfs, way.folder, way.name, false), error);
}
