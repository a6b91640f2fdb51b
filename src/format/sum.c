#include "format/sum.h"

#include "format/numbers/vector.h"

#define STEP 0x9E3779B1U

TM_INLINE uint32_t weight(uint32_t step)
{
    return (step ^ step >> 15) | 1;
}

static uint64_t byte_share(uint8_t byte, uint64_t offset)
{
    return ((uint64_t)byte << offset % 4 * 8) * weight((uint32_t)(offset / 4 + 1) * STEP);
}

TM_VECTORISED(add_words, (const TmLoose32 *words, size_t count, uint32_t step, uint64_t *sum),
              (words, count, step, sum))
{
    uint64_t share = 0;
    for (size_t i = 0; i < count; i++) {
        step += STEP;
        share += (uint64_t)words[i] * weight(step);
    }
    *sum += share;
}

uint64_t tm_sum(const void *data, size_t size, uint64_t offset)
{
    const uint8_t *bytes = data;
    uint64_t sum = 0;
    for (; size > 0 && offset % 4; size--)
        sum += byte_share(*bytes++, offset++);
    add_words((const TmLoose32 *)bytes, size / 4, (uint32_t)(offset / 4) * STEP, &sum);
    for (size_t i = size - size % 4; i < size; i++)
        sum += byte_share(bytes[i], offset + i);
    return sum;
}
