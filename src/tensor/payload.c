#include "tensor/payload.h"

#include "format/numbers/convert.h"
#include "io/workers.h"
#include "tensor/encoding.h"

#include <string.h>

enum {
    /* Stored bytes converted at a time by a read: few enough to stay in the processor's cache. */
    READ_BATCH = 64 * 1024,
    SCAN_UNITS = 256 * 1024,
    SCATTERED_UNITS = 1024 * 1024,
};

/* The fewest elements that fill whole bytes both as stored and as given. */
typedef struct {
    size_t elements;
    size_t stored;
    size_t given;
} Unit;

static bool converts(const TmTensor *tensor, const TmDtype *type)
{
    return tensor->dtype != type && tensor->dtype->kind == TM_KIND_FLOAT;
}

static Unit unit_of(const TmTensor *tensor, const TmDtype *type)
{
    const TmDtype *own = tensor->dtype;
    if (!converts(tensor, type))
        return (Unit){own->group, tm_dtype_group_bytes(own), tm_dtype_group_bytes(own)};
    size_t elements = MAX(own->group, type->group);
    return (Unit){elements, elements * own->bits / 8, elements * type->bits / 8};
}

TmTensor tm_payload_undecoded(const TmTensor *tensor)
{
    TmTensor blocks = *tensor;
    if (tensor->encoding && tensor->encoding->block_type) {
        blocks.dtype = tensor->encoding->block_type;
        blocks.size = tensor->encoding->block_bytes;
        blocks.encoding = tensor->encoding->inner;
    }
    return blocks;
}

uint64_t tm_payload_size(const TmTensor *tensor, const TmDtype *type)
{
    Unit unit = unit_of(tensor, type);
    return converts(tensor, type) ? tensor->size / unit.stored * unit.given : tensor->size;
}

bool tm_payload_fits(const TmTensor *tensor, const TmDtype *type)
{
    bool by_rows = tensor->encoding && tensor->encoding->scan;
    uint64_t count = by_rows ? tensor->shape[tensor->rank - 1] : tm_tensor_elements(tensor);
    return type->kind == TM_KIND_FLOAT && count % type->group == 0;
}

bool tm_payload_range(const TmTensor *tensor, const TmDtype *type, TmRange *range)
{
    *range = (TmRange){tensor->file, tensor->offset, tensor->size};
    return !tensor->encoding && !converts(tensor, type);
}

void tm_payload_expect(const TmTensor *tensor, const TmDtype *type, uint64_t size, uint64_t offset,
                       TmForecast *forecast)
{
    TmTensor stored = tm_payload_undecoded(tensor);
    uint64_t all = tm_payload_size(tensor, type);
    Unit unit = unit_of(tensor, type);
    size = MIN(size, all - offset);
    if (!stored.encoding && size == all)
        tm_forecast_add(forecast, (TmRange){stored.file, stored.offset, stored.size});
    else if (!tensor->encoding)
        tm_forecast_add(forecast, (TmRange){tensor->file, tensor->offset + offset / unit.given * unit.stored,
                                            size / unit.given * unit.stored});
}

static bool fail_overflow(const TmDtype *type, GError **error)
{
    return tm_fail(error, ERANGE, "a value overflows %s", type->name);
}

static bool read_units(const TmReading *reading, const TmDtype *type, char *out, size_t count, uint64_t first,
                       GError **error)
{
    const TmTensor *tensor = reading->tensor;
    Unit unit = unit_of(tensor, type);
    if (!converts(tensor, type))
        return tm_encoding_read(tensor->encoding, reading, out, count * unit.stored, first * unit.stored,
                                error);
    /* Scattered elements are gathered best many at a time. */
    char small[READ_BATCH];
    size_t step = tensor->encoding ? MIN(count, SCATTERED_UNITS) : sizeof small / unit.stored;
    g_autofree char *large = tensor->encoding ? g_malloc(step * unit.stored) : NULL;
    char *stored = large ? large : small;
    for (size_t done = 0; done < count; done += step) {
        size_t batch = MIN(count - done, step);
        if (!tm_encoding_read(tensor->encoding, reading, stored, batch * unit.stored,
                              (first + done) * unit.stored, error))
            return false;
        if (tm_convert(tensor->dtype, stored, type, out + done * unit.given, batch * unit.elements))
            return fail_overflow(type, error);
    }
    return true;
}

static bool read_bytes(const TmReading *reading, const TmDtype *type, char *out, size_t size, uint64_t offset,
                       GError **error)
{
    TmRange range;
    if (tm_payload_range(reading->tensor, type, &range))
        return tm_encoding_read(NULL, reading, out, size, offset, error);
    size_t unit = unit_of(reading->tensor, type).given;
    while (size > 0) {
        char edge[2 * sizeof(double)];
        size_t skip = offset % unit;
        bool partial = skip > 0 || size < unit;
        size_t units = partial ? 1 : size / unit;
        if (!read_units(reading, type, partial ? edge : out, units, offset / unit, error))
            return false;
        size_t count = MIN(units * unit - skip, size);
        if (partial)
            memcpy(out, edge + skip, count);
        out += count;
        offset += count;
        size -= count;
    }
    return true;
}

bool tm_payload_read(const TmTensor *tensor, const TmDtype *type, void *out, size_t size, uint64_t offset,
                     GError **error)
{
    g_auto(TmLoan) loan = {0};
    return tm_file_borrow(tensor->file, &loan, error) &&
           read_bytes(&(TmReading){tensor, loan}, type, out, size, offset, error) &&
           tm_loan_check(&loan, error);
}

TmPace tm_payload_pace(const TmTensor *tensor)
{
    TmPace pace = {SCAN_UNITS, false};
    for (const TmEncoding *encoding = tensor->encoding; encoding; encoding = encoding->inner) {
        pace.elements = encoding->scattered ? SCATTERED_UNITS : pace.elements;
        pace.alone |= encoding->serial;
    }
    return pace;
}

typedef struct {
    TmReading reading;
    const TmDtype *type;
    TmScan *scan;
    Unit unit;
    size_t step; /* units in a piece */
    void *room;  /* for a scan that the encoding leads */
} Scanner;

/* A thread's room: this, then the piece as it is given, then as it is stored if that differs. */
typedef struct {
    TmLoss loss;
    size_t units;
    char bytes[];
} Piece;

static void convert_piece(const Scanner *scanner, const char *stored, Piece *piece)
{
    const TmDtype *from = scanner->reading.tensor->dtype;
    size_t count = piece->units * scanner->unit.elements;
    if (scanner->scan->measures && scanner->type->bits <= MIN(from->bits, 32))
        tm_convert_measuring(&piece->loss, from, stored, scanner->type, piece->bytes, count);
    else
        piece->loss.overflows = tm_convert(from, stored, scanner->type, piece->bytes, count);
}

static bool give_piece(const Scanner *scanner, const Piece *piece, uint64_t first, GError **error)
{
    TmScan *scan = scanner->scan;
    if (piece->loss.overflows)
        return fail_overflow(scanner->type, error);
    tm_loss_add(&scan->loss, piece->loss);
    return scan->take(piece->bytes, piece->units * scanner->unit.given, first * scanner->unit.given,
                      scan->data, error);
}

static bool take_run(void *elements, size_t count, uint64_t first, void *data, GError **error)
{
    const Scanner *scanner = data;
    Unit unit = scanner->unit;
    if (!converts(scanner->reading.tensor, scanner->type))
        return scanner->scan->take(elements, count * unit.stored, first * unit.stored, scanner->scan->data,
                                   error);
    Piece *piece = scanner->room;
    for (size_t done = 0, units = count / unit.elements; done < units; done += scanner->step) {
        *piece = (Piece){.units = MIN(units - done, scanner->step)};
        convert_piece(scanner, (const char *)elements + done * unit.stored, piece);
        if (!give_piece(scanner, piece, first / unit.elements + done, error))
            return false;
    }
    return true;
}

static bool prepare_piece(uint64_t index, void *room, void *data, GError **error)
{
    const Scanner *scanner = data;
    const TmTensor *tensor = scanner->reading.tensor;
    Unit unit = scanner->unit;
    Piece *piece = room;
    *piece = (Piece){.units = MIN(tensor->size / unit.stored - index * scanner->step, scanner->step)};
    bool converting = converts(tensor, scanner->type);
    char *stored = piece->bytes + (converting ? scanner->step * unit.given : 0);
    if (!tm_encoding_read(tensor->encoding, &scanner->reading, stored, piece->units * unit.stored,
                          index * scanner->step * unit.stored, error) ||
        !tm_loan_check(&scanner->reading.loan, error))
        return false;
    if (converting)
        convert_piece(scanner, stored, piece);
    return true;
}

static bool conclude_piece(uint64_t index, void *room, void *data, GError **error)
{
    return give_piece(data, room, index * ((const Scanner *)data)->step, error);
}

bool tm_payload_scan(const TmTensor *tensor, const TmDtype *type, TmScan *scan, GError **error)
{
    g_auto(TmLoan) loan = {0};
    if (!tm_file_borrow(tensor->file, &loan, error))
        return false;
    g_auto(TmForecast) forecast = {0};
    tm_payload_expect(tensor, type, UINT64_MAX, 0, &forecast);
    tm_forecast_issue(&forecast);
    TmPace pace = tm_payload_pace(tensor);
    Unit unit = unit_of(tensor, type);
    uint64_t units = tensor->size / unit.stored;
    Scanner scanner = {{tensor, loan}, type, scan, unit, .step = CLAMP(units, 1, pace.elements)};
    size_t room = sizeof(Piece) + scanner.step * (unit.given + unit.stored);
    const TmEncoding *encoding = tensor->encoding;
    if (!encoding || !encoding->scan)
        return tm_work(&(TmWork){(units + scanner.step - 1) / scanner.step, room, prepare_piece,
                                 conclude_piece, &scanner, pace.alone},
                       error);
    g_autofree void *own = scanner.room = g_malloc(room);
    return encoding->scan(encoding, &scanner.reading, take_run, &scanner, error) &&
           tm_loan_check(&loan, error);
}
