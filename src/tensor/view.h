/* A stored tensor as a readable .npy file. */
#pragma once

#include "format/npy/npy.h"
#include "io/file.h"
#include "io/progress.h"

#include <sys/uio.h>

size_t tm_view_header_size(const TmTensor *tensor, const TmNpyStyle *style);
uint64_t tm_view_size(const TmTensor *tensor, const TmNpyStyle *style);

/* Returns the bytes read, fewer only at the end of the file, or -1. */
ssize_t tm_view_read(const TmTensor *tensor, const TmNpyStyle *style, void *data, size_t size,
                     uint64_t offset, GError **error);

/* The bytes of one read, ready for writev. */
typedef struct {
    struct iovec pieces[2];
    int count;
    void *buffer;
    struct iovec mapping;
} TmSlice;

/* Like tm_view_read, but a long payload is mapped and not copied. Only the kernel may touch the
 * pieces: if the source is truncated meanwhile it gets EFAULT, where we would get SIGBUS. */
bool tm_view_slice(const TmTensor *tensor, const TmNpyStyle *style, size_t size, uint64_t offset,
                   TmSlice *slice, GError **error);

/* Makes the slice one buffer of `size` bytes, and returns it. */
void *tm_slice_allocate(TmSlice *slice, size_t size);

void tm_slice_clear(TmSlice *slice);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmSlice, tm_slice_clear)

/* Writes the first `size` bytes of the file to `fd`, which need not be seekable. */
bool tm_view_write(const TmTensor *tensor, const TmNpyStyle *style, uint64_t size, int fd,
                   TmProgress *progress, GError **error);
