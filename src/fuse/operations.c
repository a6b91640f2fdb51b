#include "fuse/operations.h"

#include "fuse/direct.h"
#include "fuse/patience.h"
#include "fuse/sync.h"

#include <float.h>
#include <stdio.h>
#include <unistd.h>

/* Every change passes through the kernel, so what it has cached stays true. Not so in the live model. */
#define FOREVER DBL_MAX

enum {
    MAX_REQUEST = 1 << 20,
    /* From this size on, caching a second copy costs more than reading it again. */
    MIN_DIRECT_READ = 256 << 10,
    /* Up to this size, the round trip for a read costs more than its bytes. */
    MAX_PUSHED = 32 * 1024,
};

static TmServer *server_of(fuse_req_t req)
{
    return fuse_req_userdata(req);
}

static TmVfs *vfs_of(fuse_req_t req)
{
    return server_of(req)->session->vfs;
}

static TmHandle *handle_of(const struct fuse_file_info *info)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return info ? (TmHandle *)(uintptr_t)info->fh : NULL;
}

static void op_init(void *data, struct fuse_conn_info *connection)
{
    TmServer *server = data;
    connection->max_read = server->max_read;
    connection->max_write = MAX_REQUEST;
    /* With the kernel's dozen, read-ahead that waits for a server would hold up that of all other files. */
    if (tm_checkpoint_is_remote(server->session->source))
        connection->max_background = connection->congestion_threshold = TM_MAX_WAITING / 2;
    connection->want &=
        ~(unsigned)(FUSE_CAP_READDIRPLUS_AUTO | FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_SPLICE_READ);
    tm_direct_ask(server, connection);
}

static double lifetime(fuse_ino_t ino)
{
    return tm_ino_is_live(ino) ? 0 : FOREVER;
}

static struct fuse_entry_param entry_for(fuse_req_t req, fuse_ino_t parent, const char *name,
                                         const struct stat *st)
{
    bool lasts = tm_vfs_name_lasts(vfs_of(req), parent, name, S_ISDIR(st->st_mode));
    return (struct fuse_entry_param){.ino = st->st_ino,
                                     .attr = *st,
                                     .attr_timeout = lifetime(st->st_ino),
                                     .entry_timeout = lasts ? FOREVER : 0};
}

/* A reply frees the request, and fails if its caller was interrupted. */
static void reply_entry(fuse_req_t req, fuse_ino_t parent, const char *name, int failure,
                        const struct stat *st)
{
    TmVfs *vfs = vfs_of(req);
    struct fuse_entry_param entry = entry_for(req, parent, name, st);
    if (failure)
        fuse_reply_err(req, failure);
    else if (fuse_reply_entry(req, &entry) != 0)
        tm_vfs_forget(vfs, st->st_ino, 1);
}

static void look_up(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    struct stat st = {0};
    TM_SERVING(req);
    int failure = tm_vfs_lookup(vfs_of(req), parent, name, &st);
    /* An entry with inode 0 lets the kernel cache that there is none. */
    reply_entry(req, parent, name, failure == ENOENT ? 0 : failure, &st);
}

static void open_folder(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info);

/* A lookup or, with no name, the opening of a folder. */
typedef struct {
    fuse_req_t req;
    fuse_ino_t folder;
    char *name;
    struct fuse_file_info info;
} Look;

static void look_into_model(TmServer *server, void *data)
{
    g_autofree Look *look = data;
    tm_server_flush_mappings(server);
    if (look->name)
        look_up(look->req, look->folder, look->name);
    else
        open_folder(look->req, look->folder, &look->info);
    g_free(look->name);
}

/* For the rare look that needs the workers, and so must not keep one. */
static void start_look(Look look)
{
    Look *copy = g_memdup2(&look, sizeof look);
    if (!tm_server_spawn(server_of(look.req), look_into_model, copy)) {
        fuse_reply_err(look.req, errno);
        g_free(look.name);
        g_free(copy);
    }
}

static void op_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    if (tm_ino_is_live(parent) && tm_vfs_look_may_wait(vfs_of(req)))
        start_look((Look){req, parent, .name = g_strdup(name)});
    else
        look_up(req, parent, name);
}

static void op_forget(fuse_req_t req, fuse_ino_t ino, uint64_t count)
{
    tm_vfs_forget(vfs_of(req), ino, count);
    fuse_reply_none(req);
}

static void reply_attr(fuse_req_t req, fuse_ino_t ino, int failure, struct stat *st)
{
    if (failure)
        fuse_reply_err(req, failure);
    else
        fuse_reply_attr(req, st, lifetime(ino));
}

static void op_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
    struct stat st;
    reply_attr(req, ino, tm_vfs_getattr(vfs_of(req), ino, &st), &st);
}

static void op_setattr(fuse_req_t req, fuse_ino_t ino, struct stat *st, int given,
                       struct fuse_file_info *info)
{
    static const struct {
        int theirs;
        unsigned ours;
    } flags[] = {
        {FUSE_SET_ATTR_MODE, TM_SET_MODE},   {FUSE_SET_ATTR_UID, TM_SET_UID},
        {FUSE_SET_ATTR_GID, TM_SET_GID},     {FUSE_SET_ATTR_SIZE, TM_SET_SIZE},
        {FUSE_SET_ATTR_ATIME, TM_SET_ATIME}, {FUSE_SET_ATTR_MTIME, TM_SET_MTIME},
    };
    unsigned fields = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++)
        fields |= given & flags[i].theirs ? flags[i].ours : 0;
    if (given & FUSE_SET_ATTR_ATIME_NOW)
        st->st_atim.tv_nsec = UTIME_NOW;
    if (given & FUSE_SET_ATTR_MTIME_NOW)
        st->st_mtim.tv_nsec = UTIME_NOW;
    reply_attr(req, ino, tm_vfs_setattr(vfs_of(req), ino, handle_of(info), fields, st), st);
}

static int make(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, struct stat *st)
{
    const struct fuse_ctx *caller = fuse_req_ctx(req);
    return tm_vfs_make(vfs_of(req), parent, name, mode, caller->uid, caller->gid, st);
}

static void op_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
    struct stat st = {0};
    reply_entry(req, parent, name, make(req, parent, name, mode, &st), &st);
}

static void op_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
    op_mknod(req, parent, name, mode | S_IFDIR, 0);
}

static void op_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    fuse_reply_err(req, tm_vfs_remove(vfs_of(req), parent, name, false));
}

static void op_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    fuse_reply_err(req, tm_vfs_remove(vfs_of(req), parent, name, true));
}

static void op_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
    fuse_reply_err(req, EPERM);
}

static void op_link(fuse_req_t req, fuse_ino_t ino, fuse_ino_t parent, const char *name)
{
    fuse_reply_err(req, EPERM);
}

static void op_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                      const char *new_name, unsigned flags)
{
    if (flags & ~(unsigned)RENAME_NOREPLACE)
        fuse_reply_err(req, EINVAL);
    else
        fuse_reply_err(req, tm_vfs_rename(vfs_of(req), parent, name, new_parent, new_name, !flags));
}

/* Puts a small file into the kernel's cache before it asks. On a first open no read holds those
 * pages locked, and on a read-only mount they cannot go stale. If it fails, the kernel asks. */
static void push_contents(TmServer *server, fuse_ino_t ino, const TmOpened *opened)
{
    g_auto(TmSlice) slice = {0};
    if (server->config->session->output || tm_checkpoint_is_remote(server->session->source) ||
        !opened->first || opened->size > MAX_PUSHED ||
        tm_vfs_read(server->session->vfs, opened->handle, opened->size, 0, &slice) != 0)
        return;
    struct fuse_bufvec contents = FUSE_BUFVEC_INIT(slice.pieces[0].iov_len);
    contents.buf[0].mem = slice.pieces[0].iov_base;
    (void)fuse_lowlevel_notify_store(server->fuse, ino, 0, &contents, 0);
}

static int open_file(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
    TmServer *server = server_of(req);
    TmOpened opened;
    TM_SERVING(req);
    int failure = tm_vfs_open(server->session->vfs, ino, info->flags, fuse_req_ctx(req)->pid, &opened);
    if (failure)
        return failure;
    push_contents(server, ino, &opened);
    int access = info->flags & O_ACCMODE;
    info->fh = (uintptr_t)opened.handle;
    info->keep_cache = opened.unchanged;
    info->noflush = access == O_RDONLY;
    /* A handle that cannot read cannot be mapped, so it loses nothing by skipping the cache. */
    info->direct_io = access == O_WRONLY || (access == O_RDONLY && server->direct_reads &&
                                             !tm_ino_is_live(ino) && opened.size >= MIN_DIRECT_READ);
    return 0;
}

static void reply_open(fuse_req_t req, int failure, const struct fuse_file_info *info)
{
    TmVfs *vfs = vfs_of(req);
    if (failure)
        fuse_reply_err(req, failure);
    else if (fuse_reply_open(req, info) == -ENOENT)
        tm_vfs_release(vfs, handle_of(info));
}

static void op_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
    reply_open(req, open_file(req, ino, info), info);
}

static void op_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    TmServer *server = server_of(req);
    struct stat st = {0};
    info->flags &= ~O_TRUNC;
    int failure = make(req, parent, name, mode, &st);
    if (!failure)
        failure = open_file(req, st.st_ino, info);
    struct fuse_entry_param entry = entry_for(req, parent, name, &st);
    if (failure)
        fuse_reply_err(req, failure);
    else if (fuse_reply_create(req, &entry, info) == -ENOENT)
        tm_vfs_release(server->session->vfs, handle_of(info));
    else
        return;
    tm_vfs_forget(server->session->vfs, st.st_ino, 1);
}

static void op_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *info)
{
    g_auto(TmSlice) slice = {0};
    TM_SERVING(req);
    int failure = tm_vfs_read(vfs_of(req), handle_of(info), size, (uint64_t)offset, &slice);
    if (failure)
        fuse_reply_err(req, failure);
    else
        fuse_reply_iov(req, slice.pieces, slice.count);
}

static void op_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info)
{
    int failure = tm_vfs_write(vfs_of(req), handle_of(info), data, size, (uint64_t)offset, info->writepage);
    if (failure)
        fuse_reply_err(req, failure);
    else
        fuse_reply_write(req, size);
}

static void op_fallocate(fuse_req_t req, fuse_ino_t ino, int mode, off_t offset, off_t size,
                         struct fuse_file_info *info)
{
    if (mode & ~FALLOC_FL_KEEP_SIZE)
        fuse_reply_err(req, EOPNOTSUPP);
    else
        fuse_reply_err(req,
                       tm_vfs_allocate(vfs_of(req), handle_of(info), (uint64_t)offset, (uint64_t)size, mode));
}

static void op_flush(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
    fuse_reply_err(req, tm_vfs_flush(vfs_of(req), handle_of(info), fuse_req_ctx(req)->pid));
}

static void op_fsync(fuse_req_t req, fuse_ino_t ino, int data_only, struct fuse_file_info *info)
{
    fuse_reply_err(req, tm_vfs_fsync(vfs_of(req), handle_of(info)));
}

static void op_release(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
    tm_vfs_release(vfs_of(req), handle_of(info));
    fuse_reply_err(req, 0);
}

static void open_folder(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
    TmOpened opened = {0};
    TM_SERVING(req);
    int failure = tm_vfs_open(vfs_of(req), ino, O_RDONLY, 0, &opened);
    info->fh = (uintptr_t)opened.handle;
    info->cache_readdir = info->keep_cache = !server_of(req)->config->session->output && !tm_ino_is_live(ino);
    reply_open(req, failure, info);
}

static void op_opendir(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
    if (tm_ino_is_live(ino) && tm_vfs_look_may_wait(vfs_of(req)))
        start_look((Look){req, ino, .info = *info});
    else
        open_folder(req, ino, info);
}

typedef struct {
    fuse_req_t req;
    fuse_ino_t folder;
    bool plus;
    char *data;
    size_t size;
    size_t used;
} Page;

static bool add_entry(const char *name, const struct stat *st, uint64_t next, void *data)
{
    Page *page = data;
    char *at = page->data + page->used;
    size_t room = page->size - page->used;
    struct fuse_entry_param entry = entry_for(page->req, page->folder, name, st);
    size_t needed = page->plus ? fuse_add_direntry_plus(page->req, at, room, name, &entry, (off_t)next)
                               : fuse_add_direntry(page->req, at, room, name, st, (off_t)next);
    page->used += needed <= room ? needed : 0;
    return needed <= room;
}

static void list(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *info,
                 bool plus)
{
    g_autofree char *data = g_malloc(size);
    Page page = {req, ino, plus, data, size, 0};
    int failure = tm_vfs_list(vfs_of(req), handle_of(info), (uint64_t)offset, plus, add_entry, &page);
    if (failure)
        fuse_reply_err(req, failure);
    else
        fuse_reply_buf(req, data, page.used);
}

static void op_readdir(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *info)
{
    list(req, ino, size, offset, info, false);
}

static void op_readdirplus(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
                           struct fuse_file_info *info)
{
    list(req, ino, size, offset, info, true);
}

static void op_fsyncdir(fuse_req_t req, fuse_ino_t ino, int data_only, struct fuse_file_info *info)
{
    if (tm_sync_publishes(req, ino))
        tm_sync_start(req);
    else
        op_fsync(req, ino, data_only, info);
}

static void op_statfs(fuse_req_t req, fuse_ino_t ino)
{
    struct statvfs st;
    int failure = tm_vfs_statfs(vfs_of(req), &st);
    if (failure)
        fuse_reply_err(req, failure);
    else
        fuse_reply_statfs(req, &st);
}

static void op_getxattr(fuse_req_t req, fuse_ino_t ino, const char *name, size_t size)
{
    g_autoptr(GString) value = g_string_new(NULL);
    int failure = tm_vfs_xattr(vfs_of(req), ino, name, value);
    if (failure)
        fuse_reply_err(req, failure);
    else if (size == 0)
        fuse_reply_xattr(req, value->len);
    else if (size < value->len)
        fuse_reply_err(req, ERANGE);
    else
        fuse_reply_buf(req, value->str, value->len);
}

static void op_listxattr(fuse_req_t req, fuse_ino_t ino, size_t size)
{
    op_getxattr(req, ino, NULL, size);
}

const struct fuse_lowlevel_ops tm_operations = {
    .init = op_init,
    .lookup = op_lookup,
    .forget = op_forget,
    .getattr = op_getattr,
    .setattr = op_setattr,
    .mknod = op_mknod,
    .mkdir = op_mkdir,
    .unlink = op_unlink,
    .rmdir = op_rmdir,
    .symlink = op_symlink,
    .link = op_link,
    .rename = op_rename,
    .open = op_open,
    .create = op_create,
    .read = op_read,
    .write = op_write,
    .fallocate = op_fallocate,
    .flush = op_flush,
    .fsync = op_fsync,
    .release = op_release,
    .opendir = op_opendir,
    .readdir = op_readdir,
    .readdirplus = op_readdirplus,
    .releasedir = op_release,
    .fsyncdir = op_fsyncdir,
    .statfs = op_statfs,
    .getxattr = op_getxattr,
    .listxattr = op_listxattr,
};
