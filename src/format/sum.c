#include "format/sum.h"

#include <string.h>

#define STEP 0x9E3779B1U

static uint32_t weight(uint32_t step)
{
    return (step ^ step >> 15) | 1;
}

static uint64_t byte_share(uint8_t byte, uint64_t offset)
{
    return ((uint64_t)byte << offset % 4 * 8) * weight((uint32_t)(offset / 4 + 1) * STEP);
}

uint64_t tm_sum(const void *data, size_t size, uint64_t offset)
{
    const uint8_t *bytes = data;
    uint64_t sum = 0;
    for (; size > 0 && offset % 4; size--)
        sum += byte_share(*bytes++, offset++);
    uint32_t step = (uint32_t)(offset / 4) * STEP;
    for (size_t i = 0; i < size / 4; i++) {
        uint32_t word = 0;
        memcpy(&word, bytes + i * 4, sizeof word);
        step += STEP;
        sum += (uint64_t)word * weight(step);
    }
    for (size_t i = size - size % 4; i < size; i++)
        sum += byte_share(bytes[i], offset + i);
    return sum;
}
