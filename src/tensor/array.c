#include "tensor/array.h"

#include "io/workers.h"
#include "tensor/payload.h"

#include <inttypes.h>
#include <string.h>

enum {
    /* Up to this many bytes between two runs are read with them, as a call would cost more. */
    MAX_GAP = 4096,
    WINDOW = 256 * 1024,
    PIECES_AT_A_TIME = 64,
};

bool tm_array_of(const TmTensor *tensor, const TmNpyStyle *style, const TmDtype *type, TmArray *array,
                 GError **error)
{
    TmTensor own = !type && style->raw ? tm_payload_undecoded(tensor) : *tensor;
    if (!type)
        type = tm_npy_widens(own.dtype, style) ? TM_TYPE(F32) : own.dtype;
    if (type != own.dtype && !(own.dtype->kind == TM_KIND_FLOAT && tm_payload_fits(&own, type)))
        return tm_fail(error, EINVAL, "%s cannot be read as %s", own.dtype->name, type->name);
    if (own.rank > TM_NPY_MAX_RANK)
        return tm_fail(error, EINVAL, "its rank is over the limit of %d for an array", TM_NPY_MAX_RANK);
    TmNpyShape shape = tm_npy_shape(&(TmTensor){
        .dtype = type, .shape = own.shape, .rank = own.rank, .size = tm_payload_size(&own, type)});
    *array = (TmArray){own, type, tm_dtype_group_bytes(type), .rank = shape.rank};
    for (size_t i = 0; i < shape.rank; i++)
        array->shape[i] = i + 1 < shape.rank ? shape.leading[i] : shape.last;
    return true;
}

char *tm_array_descr(const TmArray *array)
{
    TmTensor typed = array->tensor;
    typed.dtype = array->type;
    return tm_npy_descr(&typed);
}

static bool is_within(TmSpan span, uint64_t length)
{
    return span.step > 0 && (span.count == 0 || (span.start < length &&
                                                 span.count - 1 <= (length - 1 - span.start) / span.step));
}

bool tm_array_part(const TmArray *array, const TmSpan *spans, TmPart *part, GError **error)
{
    *part = (TmPart){.run = array->item, .runs = 1};
    uint64_t stride = array->item;
    for (size_t axis = array->rank; axis-- > 0; stride *= array->shape[axis]) {
        TmSpan span = spans ? spans[axis] : (TmSpan){0, array->shape[axis], 1};
        if (!is_within(span, array->shape[axis]))
            return tm_fail(error, EINVAL, "the span of axis %zu has no step, or leaves its %" PRIu64 " items",
                           axis, array->shape[axis]);
        part->start += span.start * stride;
        if (span.count == 1)
            continue;
        if (part->rank == 0 && span.step == 1 && part->run == stride) {
            part->run *= span.count;
            continue;
        }
        part->runs *= span.count;
        part->counts[part->rank] = span.count;
        part->steps[part->rank++] = span.step * stride;
    }
    if (part->run == 0 || part->runs == 0)
        *part = (TmPart){.runs = 1};
    return true;
}

/* The axes of a part go from the innermost outwards. */
static uint64_t offset_of(const TmPart *part, uint64_t run)
{
    uint64_t offset = part->start;
    for (size_t axis = 0; axis < part->rank; run /= part->counts[axis++])
        offset += run % part->counts[axis] * part->steps[axis];
    return offset;
}

/* A piece is several whole runs, or a share of one. */
typedef struct {
    const TmArray *array;
    const TmPart *part;
    char *out;
    uint64_t bytes;  /* of a share, at most */
    uint64_t shares; /* in a run */
    uint64_t runs;   /* in a piece */
    uint64_t first;  /* the piece that the current work begins with */
} Reader;

static bool read_range(const Reader *reader, void *out, size_t size, uint64_t offset, GError **error)
{
    return tm_payload_read(&reader->array->tensor, reader->array->type, out, size, offset, error);
}

/* The first run from `first` on that is not worth reading together with that one. */
static uint64_t end_of_window(const TmPart *part, uint64_t first, uint64_t end)
{
    uint64_t start = offset_of(part, first);
    uint64_t reached = start + part->run;
    while (++first < end) {
        uint64_t next = offset_of(part, first);
        if (next - reached > MAX_GAP || next + part->run - start > WINDOW)
            break;
        reached = next + part->run;
    }
    return first;
}

static bool read_runs(const Reader *reader, uint64_t run, uint64_t end, char *window, GError **error)
{
    const TmPart *part = reader->part;
    while (run < end) {
        uint64_t start = offset_of(part, run);
        uint64_t stop = end_of_window(part, run, end);
        bool alone = stop == run + 1;
        if (!read_range(reader, alone ? reader->out + run * part->run : window,
                        offset_of(part, stop - 1) + part->run - start, start, error))
            return false;
        for (; !alone && run < stop; run++)
            memcpy(reader->out + run * part->run, window + (offset_of(part, run) - start), part->run);
        run = stop;
    }
    return true;
}

static bool read_piece(uint64_t index, void *window, void *data, GError **error)
{
    const Reader *reader = data;
    const TmPart *part = reader->part;
    uint64_t run = (reader->first + index) / reader->shares * reader->runs;
    if (reader->shares == 1)
        return read_runs(reader, run, MIN(run + reader->runs, part->runs), window, error);
    uint64_t skip = (reader->first + index) % reader->shares * reader->bytes;
    return read_range(reader, reader->out + run * part->run + skip, MIN(reader->bytes, part->run - skip),
                      offset_of(part, run) + skip, error);
}

bool tm_array_read(const TmArray *array, const TmPart *part, void *out, TmProgress *progress, GError **error)
{
    if (part->run == 0)
        return true;
    g_auto(TmForecast) forecast = {0};
    if (part->runs == 1)
        tm_payload_expect(&array->tensor, array->type, part->run, part->start, &forecast);
    tm_forecast_issue(&forecast);
    TmPace pace = tm_payload_pace(&array->tensor);
    uint64_t bytes = pace.elements * sizeof(float);
    uint64_t cost = part->rank ? MIN(part->steps[0], part->run + MAX_GAP) : part->run;
    Reader reader = {array, part, out, bytes, (part->run + bytes - 1) / bytes, .runs = MAX(bytes / cost, 1)};
    uint64_t pieces = (part->runs + reader.runs - 1) / reader.runs * reader.shares;
    for (uint64_t done = 0; reader.first < pieces;) {
        TmWork work = {MIN(pieces - reader.first, PIECES_AT_A_TIME), part->runs > 1 ? WINDOW : 1, read_piece,
                       .data = &reader, .alone = pace.alone};
        if (!tm_work(&work, error))
            return false;
        reader.first += work.pieces;
        uint64_t reached = MIN(reader.first / reader.shares * reader.runs, part->runs) * part->run +
                           reader.first % reader.shares * bytes;
        if (!tm_progress_add(progress, reached - done, error))
            return false;
        done = reached;
    }
    return true;
}
