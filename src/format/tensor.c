#include "format/tensor.h"

#include "format/error.h"

#include <string.h>

uint64_t tm_tensor_elements(const TmTensor *tensor)
{
    uint64_t count = 1;
    for (uint32_t i = 0; i < tensor->rank; i++)
        count *= tensor->shape[i];
    return count;
}

bool tm_shape_bytes(const uint64_t *shape, size_t rank, unsigned bits, uint64_t *bytes, GError **error)
{
    uint64_t total = 1;
    bool overflow = false;
    for (size_t i = 0; i < rank; i++)
        overflow |= __builtin_mul_overflow(total, shape[i], &total);
    if (overflow || __builtin_mul_overflow(total, bits, &total) || total / 8 >= TM_MAX_BYTES)
        return tm_fail(error, EINVAL, "the size of its shape overflows");
    if (total % 8)
        return tm_fail(error, EINVAL, "its %u-bit elements do not fill a whole number of bytes", bits);
    *bytes = total / 8;
    return true;
}

bool tm_tensors_same_shape(const TmTensor *a, const TmTensor *b)
{
    return a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof(uint64_t)) == 0;
}
