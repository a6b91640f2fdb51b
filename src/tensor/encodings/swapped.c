#include "tensor/encodings/swapped.h"

#include "format/numbers/convert.h"

static bool read_swapped(const TmEncoding *self, const TmReading *reading, void *out, size_t size,
                         uint64_t offset, GError **error)
{
    const TmDtype *type = reading->tensor->dtype;
    if (!tm_encoding_read(self->inner, reading, out, size, offset, error))
        return false;
    tm_swap_bytes(type, out, size / tm_dtype_group_bytes(type));
    return true;
}

TmEncoding *tm_encoding_swapped(TmEncoding *inner)
{
    return g_memdup2(&(TmEncoding){.read = read_swapped, .inner = inner}, sizeof(TmEncoding));
}
