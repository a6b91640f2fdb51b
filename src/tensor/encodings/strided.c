/* A range in C order is a few boxes. Each box is cut until its elements lie close together. */
#include "tensor/encodings/strided.h"

#include "format/numbers/vector.h"
#include "tensor/transpose.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* More axes longer than 1 would overflow the size. */
    MAX_AXES = 64,
    BUFFER = 256 * 1024,
    /* Reading this many bytes in vain costs as much as another call. */
    MAX_GAP = 4096,
};

/* The strides count elements: as stored, and in C order. */
typedef struct {
    uint64_t length;
    uint64_t in;
    uint64_t out;
} Axis;

typedef struct {
    TmEncoding base;
    size_t rank;
    Axis axes[]; /* those longer than 1, the last first */
} Strided;

typedef struct {
    const TmEncoding *inner;
    const TmReading *reading;
    size_t width;
    char *buffer;
    Axis box[MAX_AXES]; /* by their stored strides */
} Gather;

/* How many stored elements there are from the first of a box to its last. */
static uint64_t span(const Axis *box, size_t rank)
{
    uint64_t count = 1;
    for (size_t i = 0; i < rank; i++)
        count += (box[i].length - 1) * box[i].in;
    return count;
}

/* Inlined with a constant width, so that each memcpy is one move. */
TM_INLINE void scatter_line(Axis axis, size_t width, const char *in, char *out)
{
    for (uint64_t i = 0; i < axis.length; i++)
        memcpy(out + i * axis.out * width, in + i * axis.in * width, width);
}

static void scatter(const Gather *gather, size_t rank, const char *in, char *out)
{
    const Axis axis = gather->box[rank - 1];
    size_t width = gather->width;
    if (rank > 1)
        for (uint64_t i = 0; i < axis.length; i++)
            scatter(gather, rank - 1, in + i * axis.in * width, out + i * axis.out * width);
    else if (width == 1)
        scatter_line(axis, 1, in, out);
    else if (width == 2)
        scatter_line(axis, 2, in, out);
    else if (width == 4)
        scatter_line(axis, 4, in, out);
    else
        scatter_line(axis, width, in, out);
}

static bool read_box(Gather *gather, size_t rank, uint64_t start, char *out, GError **error)
{
    size_t width = gather->width;
    if (rank == 0)
        return tm_encoding_read(gather->inner, gather->reading, out, width, start * width, error);
    Axis *widest = &gather->box[rank - 1];
    if (widest->length == 1)
        return read_box(gather, rank - 1, start, out, error);
    uint64_t size = span(gather->box, rank) * width;
    if (size <= BUFFER && widest->in <= span(gather->box, rank - 1) + MAX_GAP / width) {
        if (!tm_encoding_read(gather->inner, gather->reading, gather->buffer, size, start * width, error))
            return false;
        scatter(gather, rank, gather->buffer, out);
        return true;
    }
    uint64_t length = widest->length;
    uint64_t half = widest->length = length / 2;
    if (!read_box(gather, rank, start, out, error))
        return false;
    widest->length = length - half;
    bool ok = read_box(gather, rank, start + half * widest->in, out + half * widest->out * width, error);
    widest->length = length;
    return ok;
}

static int by_stored_stride(const void *a, const void *b)
{
    return (((const Axis *)a)->in > ((const Axis *)b)->in) - (((const Axis *)a)->in < ((const Axis *)b)->in);
}

static bool read_strided(const TmEncoding *self, const TmReading *reading, void *out, size_t size,
                         uint64_t offset, GError **error)
{
    const Strided *strided = (const Strided *)self;
    const Axis *axes = strided->axes;
    size_t width = tm_dtype_group_bytes(reading->tensor->dtype);
    g_autofree char *buffer = g_malloc(BUFFER);
    Gather gather = {.inner = self->inner, .reading = reading, .width = width, .buffer = buffer};
    for (uint64_t at = offset / width, end = at + size / width; at < end;) {
        /* The largest box that starts here: whole axes, and then a part of the next. */
        size_t rank = 0;
        uint64_t count = 1;
        for (; rank < strided->rank && count == axes[rank].out; rank++) {
            gather.box[rank] = axes[rank];
            gather.box[rank].length =
                MIN(axes[rank].length - at / count % axes[rank].length, (end - at) / count);
            count *= gather.box[rank].length;
        }
        uint64_t start = 0;
        for (size_t i = 0; i < strided->rank; i++)
            start += at / axes[i].out % axes[i].length * axes[i].in;
        qsort(gather.box, rank, sizeof(Axis), by_stored_stride);
        if (!read_box(&gather, rank, start, (char *)out + (at * width - offset), error))
            return false;
        at += count;
    }
    return true;
}

static bool scan_fortran(const TmEncoding *self, const TmReading *reading, TmRunSink *sink, void *data,
                         GError **error)
{
    return tm_transpose(self->inner, reading, TM_TILE_BYTES, sink, data, error);
}

TmEncoding *tm_encoding_strided(const TmTensor *tensor, const uint64_t *strides, TmEncoding *inner)
{
    Strided *strided = g_malloc(sizeof(Strided) + MIN(tensor->rank, MAX_AXES) * sizeof(Axis));
    *strided = (Strided){.base = {.read = read_strided, .scattered = true, .inner = inner}};
    uint64_t total = tm_tensor_elements(tensor);
    uint64_t below = 1;
    bool fortran = true;
    for (uint32_t axis = tensor->rank; total > 0 && axis-- > 0;) {
        if (tensor->shape[axis] < 2)
            continue;
        strided->axes[strided->rank++] = (Axis){tensor->shape[axis], strides[axis], below};
        below *= tensor->shape[axis];
        fortran &= strides[axis] == total / below;
    }
    if (fortran && strided->rank > 1 && tensor->dtype->group == 1)
        strided->base.scan = scan_fortran;
    return &strided->base;
}

TmEncoding *tm_encoding_fortran(const TmTensor *tensor, TmEncoding *inner)
{
    g_autofree uint64_t *strides = g_new(uint64_t, tensor->rank);
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        strides[axis] = axis ? strides[axis - 1] * tensor->shape[axis - 1] : 1;
    return tm_encoding_strided(tensor, strides, inner);
}
