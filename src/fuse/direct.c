#include "fuse/direct.h"

#ifdef FUSE_CAP_DIRECT_IO_ALLOW_MMAP

void tm_direct_prepare(TmServer *server)
{
}

void tm_direct_ask(TmServer *server, struct fuse_conn_info *connection)
{
    connection->want |= connection->capable & FUSE_CAP_DIRECT_IO_ALLOW_MMAP;
    server->direct_reads = connection->want & FUSE_CAP_DIRECT_IO_ALLOW_MMAP;
}

#else

/* This libfuse does not know the flag, so we add it to its reply on the way to the kernel. */
#include <linux/fuse.h>
#include <sys/uio.h>
#include <unistd.h>

/* Spelled out, as older headers lack the second word of flags. These count words of 32 bits. */
enum { IN_FLAGS = 3, IN_MORE_FLAGS = 4, OUT_FLAGS = 3, OUT_MORE_FLAGS = 8 };
enum { HAS_MORE_FLAGS = 1 << 30, ALLOW_MMAP = 1 << (36 - 32) };

static ssize_t receive(int fd, void *buffer, size_t size, void *data)
{
    TmServer *server = data;
    ssize_t count = read(fd, buffer, size);
    const struct fuse_in_header *header = buffer;
    const uint32_t *words = (const void *)(header + 1);
    if (count > (ssize_t)(sizeof *header + IN_MORE_FLAGS * sizeof *words) && header->opcode == FUSE_INIT &&
        (words[IN_FLAGS] & HAS_MORE_FLAGS) && (words[IN_MORE_FLAGS] & ALLOW_MMAP))
        server->offer = header->unique;
    return count;
}

static ssize_t reply(int fd, struct iovec *pieces, int count, void *data)
{
    TmServer *server = data;
    const struct fuse_out_header *header = pieces[0].iov_base;
    if (server->offer && header->unique == server->offer && count == 2 &&
        pieces[1].iov_len > OUT_MORE_FLAGS * sizeof(uint32_t)) {
        uint32_t *words = pieces[1].iov_base;
        words[OUT_FLAGS] |= HAS_MORE_FLAGS;
        words[OUT_MORE_FLAGS] |= ALLOW_MMAP;
        server->offer = 0;
        server->direct_reads = true;
    }
    return writev(fd, pieces, count);
}

/* If it fails, reads go through the kernel's cache. */
void tm_direct_prepare(TmServer *server)
{
    (void)fuse_session_custom_io(server->fuse, &(struct fuse_custom_io){.read = receive, .writev = reply},
                                 fuse_session_fd(server->fuse));
}

void tm_direct_ask(TmServer *server, struct fuse_conn_info *connection)
{
}

#endif
