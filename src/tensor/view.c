#include "tensor/view.h"

#include "tensor/payload.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* Below this, copying is cheaper than mapping. */
    MIN_MAPPED = 64 * 1024,
    WRITE_BUFFER = 1 << 20,
};

/* The type of the elements in the file. */
static const TmDtype *shown_type(const TmTensor *tensor, const TmNpyStyle *style)
{
    return tm_npy_widens(tensor->dtype, style) ? TM_TYPE(F32) : tensor->dtype;
}

uint64_t tm_view_size(const TmTensor *tensor, const TmNpyStyle *style)
{
    g_autoptr(GString) header = tm_npy_header(tensor, style);
    return header->len + tm_payload_size(tensor, shown_type(tensor, style));
}

/* A read, cut to the file's end and split at the header's. */
typedef struct {
    size_t in_header;
    size_t in_payload;
    uint64_t payload_offset;
} Span;

static Span split(const TmTensor *tensor, const TmNpyStyle *style, size_t header, size_t size,
                  uint64_t offset)
{
    uint64_t end = header + tm_payload_size(tensor, shown_type(tensor, style));
    size = offset < end ? MIN(size, end - offset) : 0;
    size_t in_header = offset < header ? MIN(size, header - offset) : 0;
    return (Span){in_header, size - in_header, MAX(offset, header) - header};
}

static bool read_span(const TmTensor *tensor, const TmNpyStyle *style, const GString *header, Span span,
                      char *out, uint64_t offset, GError **error)
{
    if (span.in_header)
        memcpy(out, header->str + offset, span.in_header);
    return tm_payload_read(tensor, shown_type(tensor, style), out + span.in_header, span.in_payload,
                           span.payload_offset, error);
}

ssize_t tm_view_read(const TmTensor *tensor, const TmNpyStyle *style, void *data, size_t size,
                     uint64_t offset, GError **error)
{
    g_autoptr(GString) header = tm_npy_header(tensor, style);
    Span span = split(tensor, style, header->len, size, offset);
    if (!read_span(tensor, style, header, span, data, offset, error))
        return -1;
    return (ssize_t)(span.in_header + span.in_payload);
}

void *tm_slice_allocate(TmSlice *slice, size_t size)
{
    slice->buffer = g_realloc(slice->buffer, size + 1);
    slice->pieces[0] = (struct iovec){slice->buffer, size};
    slice->count = 1;
    return slice->buffer;
}

bool tm_slice_map(TmSlice *slice, TmRange range)
{
    g_auto(TmLoan) loan = {0};
    if (range.size < MIN_MAPPED || !tm_file_borrow(range.file, &loan, NULL))
        return false;
    /* One mapping for each read: a lasting one would grow page tables with the data. */
    size_t lead = range.offset % (uint64_t)sysconf(_SC_PAGESIZE);
    size_t length = lead + range.size;
    char *mapping =
        mmap(NULL, length, PROT_READ, MAP_SHARED | MAP_POPULATE, loan.fd, (off_t)(range.offset - lead));
    if (mapping == MAP_FAILED)
        return false;
    slice->mapping = (struct iovec){mapping, length};
    if (!tm_loan_check(&loan, NULL))
        return false;
    slice->pieces[slice->count++] = (struct iovec){mapping + lead, range.size};
    return true;
}

bool tm_view_slice(const TmTensor *tensor, const TmNpyStyle *style, size_t size, uint64_t offset,
                   TmSlice *slice, GError **error)
{
    g_autoptr(GString) header = tm_npy_header(tensor, style);
    Span span = split(tensor, style, header->len, size, offset);
    TmRange range;
    memcpy(tm_slice_allocate(slice, span.in_header), header->str + MIN(offset, header->len), span.in_header);
    if (tm_payload_range(tensor, shown_type(tensor, style), &range) &&
        tm_slice_map(slice, (TmRange){range.file, range.offset + span.payload_offset, span.in_payload}))
        return true;
    return read_span(tensor, style, header, span, tm_slice_allocate(slice, span.in_header + span.in_payload),
                     offset, error);
}

void tm_slice_clear(TmSlice *slice)
{
    if (slice->mapping.iov_base)
        munmap(slice->mapping.iov_base, slice->mapping.iov_len);
    g_free(slice->buffer);
    *slice = (TmSlice){0};
}

bool tm_view_write(const TmTensor *tensor, const TmNpyStyle *style, uint64_t size, int fd,
                   TmProgress *progress, GError **error)
{
    g_autofree char *buffer = g_malloc(MIN(size, WRITE_BUFFER));
    for (uint64_t done = 0; done < size;) {
        size_t count = MIN(size - done, WRITE_BUFFER);
        if (tm_view_read(tensor, style, buffer, count, done, error) < 0)
            return false;
        if (!tm_write(fd, buffer, count))
            return tm_fail_errno(error, "cannot write");
        done += count;
        if (!tm_progress_add(progress, count, error))
            return false;
    }
    return true;
}
