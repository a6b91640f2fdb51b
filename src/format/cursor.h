/* Reading little-endian fields in turn. Running out sticks, so callers check once. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    const char *data;
    size_t size;
    size_t at;
    bool ran_out;
} TmCursor;

/* NULL if there are not that many. */
static inline const char *tm_take_bytes(TmCursor *cursor, uint64_t count)
{
    cursor->ran_out |= count > cursor->size - cursor->at;
    if (cursor->ran_out)
        return NULL;
    cursor->at += count;
    return cursor->data + cursor->at - count;
}

/* An unsigned number of at most 8 bytes, or 0 if they are not there. */
static inline uint64_t tm_take(TmCursor *cursor, size_t width)
{
    uint64_t value = 0;
    const char *bytes = tm_take_bytes(cursor, width);
    if (bytes)
        memcpy(&value, bytes, width);
    return value;
}

static inline int64_t tm_take_signed(TmCursor *cursor, size_t width)
{
    uint64_t sign = width ? UINT64_C(1) << (8 * width - 1) : 0;
    return (int64_t)((tm_take(cursor, width) ^ sign) - sign);
}
