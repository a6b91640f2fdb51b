#include "tensor/encodings/negated.h"

#include <string.h>

typedef struct {
    TmEncoding base;
    bool negative;
    bool conjugate;
} Negated;

static bool read_negated(const TmEncoding *self, const TmReading *reading, void *out, size_t size,
                         uint64_t offset, GError **error)
{
    const Negated *negated = (const Negated *)self;
    const TmDtype *type = reading->tensor->dtype;
    if (!tm_encoding_read(self->inner, reading, out, size, offset, error))
        return false;
    uint64_t signs = (uint64_t)(negated->negative != negated->conjugate) << (type->bits - 1);
    if (type->kind == TM_KIND_COMPLEX)
        signs |= (uint64_t)negated->negative << (type->bits / 2 - 1);
    size_t width = type->bits / 8;
    for (char *at = out; at < (char *)out + size; at += width) {
        uint64_t bits = 0;
        memcpy(&bits, at, width);
        bits = type->kind == TM_KIND_INT || type->kind == TM_KIND_UINT ? -bits : bits ^ signs;
        memcpy(at, &bits, width);
    }
    return true;
}

TmEncoding *tm_encoding_negated(bool negative, bool conjugate, TmEncoding *inner)
{
    return g_memdup2(&(Negated){{.read = read_negated, .inner = inner}, negative, conjugate},
                     sizeof(Negated));
}
