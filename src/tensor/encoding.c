#include "tensor/encoding.h"

bool tm_encoding_read(const TmEncoding *encoding, const TmReading *reading, void *out, size_t size,
                      uint64_t offset, GError **error)
{
    if (encoding)
        return encoding->read(encoding, reading, out, size, offset, error);
    return tm_loan_read(&reading->loan, out, size, reading->tensor->offset + offset, error);
}

void tm_encoding_free(TmEncoding *encoding)
{
    if (!encoding)
        return;
    tm_encoding_free(encoding->inner);
    if (encoding->clear)
        encoding->clear(encoding);
    g_free(encoding);
}
