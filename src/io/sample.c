#include "io/sample.h"

#include "io/io.h"

#include <fcntl.h>

enum { PAGE = 4096 };

static bool add_blocks(int fd, uint64_t size, TmSampling sampling, uint64_t *sample)
{
    uint64_t last = size - sampling.block_size;
    uint64_t step = (last - sampling.head) / (sampling.blocks - 1);
    for (unsigned i = 0; i < sampling.blocks; i++) {
        uint64_t offset = i + 1 == sampling.blocks ? last : (sampling.head + i * step) / PAGE * PAGE;
        uint64_t sum = 0;
        if (!tm_sum_range(fd, offset, sampling.block_size, &sum))
            return false;
        *sample = tm_mix(*sample, sum);
    }
    return true;
}

bool tm_sample(int fd, uint64_t size, TmSampling sampling, uint64_t *sample)
{
    bool all = size <= sampling.head + (uint64_t)sampling.blocks * sampling.block_size;
    uint64_t sum = 0;
    if (!tm_sum_range(fd, 0, all ? size : sampling.head, &sum))
        return false;
    *sample = tm_mix(size, sum);
    if (all)
        return true;
    /* Reading ahead would fetch many times as much from shared storage. */
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    bool ok = add_blocks(fd, size, sampling, sample);
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_NORMAL);
    return ok;
}
