#include "tensor/encodings/multiplied.h"

#include "format/numbers/vector.h"
#include "tensor/payload.h"

typedef struct {
    TmEncoding base;
    TmTensor values;
    TmTensor factors;
} Multiplied;

static bool read_multiplied(const TmEncoding *self, G_GNUC_UNUSED const TmReading *reading, void *out,
                            size_t size, uint64_t offset, GError **error)
{
    const Multiplied *multiplied = (const Multiplied *)self;
    if (!tm_payload_read(&multiplied->values, TM_TYPE(F32), out, size, offset, error))
        return false;
    uint64_t run = tm_tensor_elements(&multiplied->values) / tm_tensor_elements(&multiplied->factors);
    TmLooseFloat *values = out;
    uint64_t first = offset / sizeof(float);
    for (size_t done = 0, count = size / sizeof(float); done < count;) {
        float factor = 0;
        if (!tm_payload_read(&multiplied->factors, TM_TYPE(F32), &factor, sizeof factor,
                             (first + done) / run * sizeof factor, error))
            return false;
        for (size_t end = done + MIN(run - (first + done) % run, count - done); done < end; done++)
            values[done] *= factor;
    }
    return true;
}

TmEncoding *tm_encoding_multiplied(const TmTensor *values, const TmTensor *factors)
{
    return g_memdup2(&(Multiplied){{.read = read_multiplied}, *values, *factors}, sizeof(Multiplied));
}
