#include "tensor/view.h"

#include "tensor/payload.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* Below this, copying is cheaper than mapping. */
    MIN_MAPPED = 64 * 1024,
    WRITE_BUFFER = 1 << 20,
    PAGE = 4096,
};

/* What the file is made of. */
typedef struct {
    TmTensor tensor;
    const TmDtype *type; /* of its elements */
    GString *header;
} View;

static View view_of(const TmTensor *tensor, const TmNpyStyle *style)
{
    TmTensor shown = style->raw ? tm_payload_undecoded(tensor) : *tensor;
    return (View){shown, tm_npy_widens(shown.dtype, style) ? TM_TYPE(F32) : shown.dtype,
                  tm_npy_header(&shown, style)};
}

static void view_clear(View *view)
{
    g_string_free(view->header, TRUE);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(View, view_clear)

size_t tm_view_header_size(const TmTensor *tensor, const TmNpyStyle *style)
{
    g_auto(View) view = view_of(tensor, style);
    return view.header->len;
}

uint64_t tm_view_size(const TmTensor *tensor, const TmNpyStyle *style)
{
    g_auto(View) view = view_of(tensor, style);
    return view.header->len + tm_payload_size(&view.tensor, view.type);
}

/* A read, cut to the file's end and split at the header's. */
typedef struct {
    size_t in_header;
    size_t in_payload;
    uint64_t payload_offset;
} Span;

static Span split(const View *view, size_t size, uint64_t offset)
{
    size_t header = view->header->len;
    uint64_t end = header + tm_payload_size(&view->tensor, view->type);
    size = offset < end ? MIN(size, end - offset) : 0;
    size_t in_header = offset < header ? MIN(size, header - offset) : 0;
    return (Span){in_header, size - in_header, MAX(offset, header) - header};
}

static bool read_span(const View *view, Span span, char *out, uint64_t offset, GError **error)
{
    if (span.in_header)
        memcpy(out, view->header->str + offset, span.in_header);
    return tm_payload_read(&view->tensor, view->type, out + span.in_header, span.in_payload,
                           span.payload_offset, error);
}

ssize_t tm_view_read(const TmTensor *tensor, const TmNpyStyle *style, void *data, size_t size,
                     uint64_t offset, GError **error)
{
    g_auto(View) view = view_of(tensor, style);
    Span span = split(&view, size, offset);
    if (!read_span(&view, span, data, offset, error))
        return -1;
    return (ssize_t)(span.in_header + span.in_payload);
}

/* On AMD processors the kernel copies faster into a buffer that starts a page. aligned_alloc would map new
 * memory for each one. */
void *tm_slice_allocate(TmSlice *slice, size_t size)
{
    size_t alignment = size < PAGE ? 1 : PAGE;
    slice->buffer = g_realloc(slice->buffer, size + alignment);
    slice->pieces[0] = (struct iovec){(char *)slice->buffer + -(uintptr_t)slice->buffer % alignment, size};
    slice->count = 1;
    return slice->pieces[0].iov_base;
}

/* Adds a mapped piece. Returns false where a plain read is faster or must take over, which also names any
 * error. */
static bool map_piece(TmSlice *slice, TmRange range)
{
    g_auto(TmLoan) loan = {0};
    if (range.size < MIN_MAPPED || tm_file_is_diverted(range.file) ||
        !tm_file_borrow(range.file, &loan, NULL))
        return false;
    /* One mapping for each read: a lasting one would grow page tables with the data. */
    size_t lead = range.offset % (uint64_t)sysconf(_SC_PAGESIZE);
    size_t length = lead + range.size;
    char *mapping =
        mmap(NULL, length, PROT_READ, MAP_SHARED | MAP_POPULATE, loan.fd, (off_t)(range.offset - lead));
    if (mapping == MAP_FAILED)
        return false;
    slice->mapping = (struct iovec){mapping, length};
    if (!tm_loan_note_read(&loan, range.size, range.offset, NULL) || !tm_loan_check(&loan, NULL))
        return false;
    slice->pieces[slice->count++] = (struct iovec){mapping + lead, range.size};
    return true;
}

bool tm_view_slice(const TmTensor *tensor, const TmNpyStyle *style, size_t size, uint64_t offset,
                   TmSlice *slice, GError **error)
{
    g_auto(View) view = view_of(tensor, style);
    Span span = split(&view, size, offset);
    TmRange range;
    memcpy(tm_slice_allocate(slice, span.in_header), view.header->str + MIN(offset, view.header->len),
           span.in_header);
    if (tm_payload_range(&view.tensor, view.type, &range) &&
        map_piece(slice, (TmRange){range.file, range.offset + span.payload_offset, span.in_payload}))
        return true;
    return read_span(&view, span, tm_slice_allocate(slice, span.in_header + span.in_payload), offset, error);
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
    g_auto(View) view = view_of(tensor, style);
    g_auto(TmForecast) forecast = {0};
    tm_payload_expect(&view.tensor, view.type, split(&view, size, 0).in_payload, 0, &forecast);
    tm_forecast_issue(&forecast);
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
