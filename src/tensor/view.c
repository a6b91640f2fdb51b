#include "tensor/view.h"

#include "format/convert.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* Stored bytes widened at a time: few enough to stay in the processor's cache. */
    WIDEN_BATCH = 64 * 1024,
    /* Below this, copying is cheaper than mapping. */
    MIN_MAPPED = 64 * 1024,
    WRITE_BUFFER = 1 << 20,
};

/* How many shown bytes each stored byte becomes. */
static unsigned growth(const TmTensor *tensor, const TmNpyStyle *style)
{
    return tm_npy_widens(tensor->dtype, style) ? 32 / tensor->dtype->bits : 1;
}

uint64_t tm_view_size(const TmTensor *tensor, const TmNpyStyle *style)
{
    g_autoptr(GString) header = tm_npy_header(tensor, style);
    return header->len + tensor->size * growth(tensor, style);
}

/* `offset` counts from the start of the widened payload, and may fall inside an element. */
static bool read_widened(const TmTensor *tensor, const TmLoan *loan, char *out, size_t size, uint64_t offset,
                         GError **error)
{
    const TmDtype *type = tensor->dtype;
    size_t stored_group = tm_dtype_group_bytes(type);
    size_t shown_group = type->group * sizeof(float);
    char stored[WIDEN_BATCH];
    while (size > 0) {
        size_t skip = offset % shown_group;
        bool partial = skip > 0 || size < shown_group;
        size_t groups = partial ? 1 : MIN(size / shown_group, sizeof stored / stored_group);
        if (!tm_loan_read(loan, stored, groups * stored_group,
                          tensor->offset + offset / shown_group * stored_group, error))
            return false;
        size_t count = MIN(groups * shown_group - skip, size);
        char edge[2 * sizeof(float)];
        tm_widen(type, stored, partial ? edge : out, groups * type->group);
        if (partial)
            memcpy(out, edge + skip, count);
        out += count;
        offset += count;
        size -= count;
    }
    return true;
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
    uint64_t end = header + tensor->size * growth(tensor, style);
    size = offset < end ? MIN(size, end - offset) : 0;
    size_t in_header = offset < header ? MIN(size, header - offset) : 0;
    return (Span){in_header, size - in_header, MAX(offset, header) - header};
}

static bool read_span(const TmTensor *tensor, const TmNpyStyle *style, const GString *header, Span span,
                      char *out, uint64_t offset, GError **error)
{
    if (span.in_header)
        memcpy(out, header->str + offset, span.in_header);
    out += span.in_header;
    g_auto(TmLoan) loan = {0};
    if (!tm_file_borrow(tensor->file, &loan, error))
        return false;
    bool ok = tm_npy_widens(tensor->dtype, style)
                  ? read_widened(tensor, &loan, out, span.in_payload, span.payload_offset, error)
                  : tm_loan_read(&loan, out, span.in_payload, tensor->offset + span.payload_offset, error);
    return ok && tm_loan_check(&loan, error);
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
    slice->buffer = g_malloc(size + 1);
    slice->pieces[0] = (struct iovec){slice->buffer, size};
    slice->count = 1;
    return slice->buffer;
}

/* One mapping for each read: a lasting one would grow page tables with the data. Returns false
 * where the plain read must take over, which also names any error. */
static bool map_payload(const TmTensor *tensor, Span span, TmSlice *slice)
{
    g_auto(TmLoan) loan = {0};
    if (!tm_file_borrow(tensor->file, &loan, NULL))
        return false;
    uint64_t start = tensor->offset + span.payload_offset;
    size_t lead = start % (uint64_t)sysconf(_SC_PAGESIZE);
    size_t length = lead + span.in_payload;
    char *mapping = mmap(NULL, length, PROT_READ, MAP_SHARED | MAP_POPULATE, loan.fd, (off_t)(start - lead));
    if (mapping == MAP_FAILED)
        return false;
    slice->mapping = (struct iovec){mapping, length};
    slice->pieces[1] = (struct iovec){mapping + lead, span.in_payload};
    return tm_loan_check(&loan, NULL);
}

bool tm_view_slice(const TmTensor *tensor, const TmNpyStyle *style, size_t size, uint64_t offset,
                   TmSlice *slice, GError **error)
{
    g_autoptr(GString) header = tm_npy_header(tensor, style);
    Span span = split(tensor, style, header->len, size, offset);
    if (span.in_payload < MIN_MAPPED || tm_npy_widens(tensor->dtype, style) ||
        !map_payload(tensor, span, slice))
        return read_span(tensor, style, header, span,
                         tm_slice_allocate(slice, span.in_header + span.in_payload), offset, error);
    memcpy(tm_slice_allocate(slice, span.in_header), header->str + MIN(offset, header->len), span.in_header);
    slice->count = 2;
    return true;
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
