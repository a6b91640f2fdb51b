/* The least that a FUSE daemon can do for a row of the benchmark. It checks nothing, and survives nothing.
 *
 *   probe serve FILE MOUNTPOINT    every name is FILE, and a read is one copy from a mapping of it
 *   probe append FILE MOUNTPOINT   every write is appended to FILE, which goes to the disk meanwhile */
#define FUSE_USE_VERSION 312

#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <sched.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum { WRITEBACK_STEP = 16 << 20 };

static int fd;
static struct stat file;
static const char *mapping;

static void op_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    (void)name;
    if (mapping)
        fuse_reply_entry(req, &(struct fuse_entry_param){parent + 1, .attr = file, .attr_timeout = 60});
    else
        fuse_reply_err(req, ENOENT);
}

static void op_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
    (void)info;
    fuse_reply_attr(req, ino == FUSE_ROOT_ID ? &(struct stat){.st_mode = S_IFDIR | S_IRWXU} : &file, 60);
}

static void op_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *info)
{
    (void)ino, (void)info;
    offset = MIN(offset, file.st_size);
    fuse_reply_buf(req, mapping + offset, MIN(size, (size_t)(file.st_size - offset)));
}

static void op_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    static fuse_ino_t last = FUSE_ROOT_ID;
    (void)parent, (void)name;
    info->direct_io = true;
    fuse_reply_create(req, &(struct fuse_entry_param){++last, .attr.st_mode = mode}, info);
}

static void op_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info)
{
    static size_t unflushed;
    (void)ino, (void)offset, (void)info;
    if (write(fd, data, size) == (ssize_t)size)
        fuse_reply_write(req, size);
    else
        fuse_reply_err(req, EIO);
    if ((unflushed += size) >= WRITEBACK_STEP && sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE) == 0)
        unflushed = 0;
}

static bool prepare_to_serve(void)
{
    mapping = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_SHARED, fd, 0);
    return mapping != MAP_FAILED && sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}) == 0;
}

int main(int argc, char **argv)
{
    const struct fuse_lowlevel_ops operations = {
        .lookup = op_lookup, .getattr = op_getattr, .read = op_read, .create = op_create, .write = op_write};
    if (argc != 4)
        return 2;
    bool serves = strcmp(argv[1], "serve") == 0;
    fd = serves ? open(argv[2], O_RDONLY) : creat(argv[2], DEFFILEMODE);
    if (fd < 0 || fstat(fd, &file) != 0 || (serves && !prepare_to_serve()))
        return 1;
    struct fuse_session *session =
        fuse_session_new(&(struct fuse_args)FUSE_ARGS_INIT(1, argv), &operations, sizeof operations, NULL);
    if (!session || fuse_session_mount(session, argv[3]) != 0 || fuse_daemonize(false) != 0)
        return 1;
    return serves ? fuse_session_loop_mt(session, NULL) : fuse_session_loop(session);
}
