#include "tensor/encodings/inflated.h"

typedef struct {
    TmEncoding base;
    TmInflater *inflater;
    uint64_t start;
    bool scattered;
} Inflated;

static bool read_inflated(const TmEncoding *self, const TmReading *reading, void *out, size_t size,
                          uint64_t offset, GError **error)
{
    const Inflated *inflated = (const Inflated *)self;
    return (inflated->scattered ? tm_inflater_pick : tm_inflater_read)(
        inflated->inflater, &reading->loan, out, size, inflated->start + offset, error);
}

static void clear_inflated(TmEncoding *self)
{
    tm_inflater_unref(((Inflated *)self)->inflater);
}

TmEncoding *tm_encoding_inflated(TmInflater *inflater, uint64_t start, bool scattered)
{
    const Inflated inflated = {{.read = read_inflated, .clear = clear_inflated, .serial = !scattered},
                               tm_inflater_ref(inflater),
                               start,
                               scattered};
    return g_memdup2(&inflated, sizeof inflated);
}
