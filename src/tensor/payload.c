#include "tensor/payload.h"

#include "format/numbers/convert.h"
#include "tensor/encoding.h"

#include <string.h>

enum {
    /* Stored bytes converted at a time by a read: few enough to stay in the processor's cache. */
    READ_BATCH = 64 * 1024,
    SCAN_UNITS = 128 * 1024,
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
    size_t step = tensor->encoding ? MIN(count, (size_t)SCAN_UNITS * 4) : sizeof small / unit.stored;
    g_autofree char *large = tensor->encoding ? g_malloc(step * unit.stored) : NULL;
    char *stored = large ? large : small;
    for (size_t done = 0; done < count; done += step) {
        size_t batch = MIN(count - done, step);
        if (!tm_encoding_read(tensor->encoding, reading, stored, batch * unit.stored,
                              (first + done) * unit.stored, error))
            return false;
        tm_convert(tensor->dtype, stored, type, out + done * unit.given, batch * unit.elements);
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

typedef struct {
    const TmTensor *tensor;
    const TmDtype *type;
    TmScan *scan;
    char *converted; /* NULL if the types are alike */
} Scanner;

static bool hand_over(const Scanner *scanner, const char *stored, size_t size, uint64_t offset,
                      GError **error)
{
    TmScan *scan = scanner->scan;
    if (!scanner->converted)
        return scan->take(stored, size, offset, scan->data, error);
    Unit unit = unit_of(scanner->tensor, scanner->type);
    for (size_t done = 0, count = size / unit.stored; done < count; done += SCAN_UNITS) {
        size_t batch = MIN(count - done, SCAN_UNITS);
        scan->loss.overflows += tm_convert(scanner->tensor->dtype, stored + done * unit.stored, scanner->type,
                                           scanner->converted, batch * unit.elements);
        if (scan->measures && scanner->type->bits <= MIN(scanner->tensor->dtype->bits, 32))
            tm_loss_measure(&scan->loss, scanner->tensor->dtype, stored + done * unit.stored, scanner->type,
                            scanner->converted, batch * unit.elements);
        if (!scan->take(scanner->converted, batch * unit.given, (offset / unit.stored + done) * unit.given,
                        scan->data, error))
            return false;
    }
    return true;
}

static bool take_run(void *elements, size_t count, uint64_t first, void *data, GError **error)
{
    const Scanner *scanner = data;
    size_t width = scanner->tensor->dtype->bits / 8;
    return hand_over(scanner, elements, count * width, first * width, error);
}

static bool scan_in_order(const Scanner *scanner, const TmReading *reading, GError **error)
{
    const TmTensor *tensor = reading->tensor;
    size_t step = SCAN_UNITS * unit_of(tensor, scanner->type).stored;
    g_autofree char *stored = g_malloc(MIN(tensor->size, step));
    for (uint64_t done = 0; done < tensor->size; done += step) {
        size_t size = MIN(tensor->size - done, step);
        if (!tm_encoding_read(tensor->encoding, reading, stored, size, done, error) ||
            !tm_loan_check(&reading->loan, error) || !hand_over(scanner, stored, size, done, error))
            return false;
    }
    return true;
}

bool tm_payload_scan(const TmTensor *tensor, const TmDtype *type, TmScan *scan, GError **error)
{
    g_auto(TmLoan) loan = {0};
    if (!tm_file_borrow(tensor->file, &loan, error))
        return false;
    size_t room = MIN(tm_payload_size(tensor, type), SCAN_UNITS * unit_of(tensor, type).given);
    g_autofree char *converted = converts(tensor, type) ? g_malloc(room) : NULL;
    Scanner scanner = {tensor, type, scan, converted};
    const TmReading reading = {tensor, loan};
    const TmEncoding *encoding = tensor->encoding;
    if (!encoding || !encoding->scan)
        return scan_in_order(&scanner, &reading, error);
    return encoding->scan(encoding, &reading, take_run, &scanner, error) && tm_loan_check(&loan, error);
}
