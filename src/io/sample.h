/* Telling one content from another without reading it all.
 *
 * Times cannot: a program may set them back, touch changes them, and so does a caching filesystem when
 * it uploads. Journals hold samples, so the method is a stored format. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t head;   /* bytes at the start, which are all read */
    unsigned blocks; /* at least 2, spread over the rest */
    unsigned block_size;
} TmSampling;

/* A checksum of the size and of those bytes. Sets errno on failure. */
bool tm_sample(int fd, uint64_t size, TmSampling sampling, uint64_t *sample);
