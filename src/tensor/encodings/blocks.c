#include "tensor/encodings/blocks.h"

#include <string.h>

enum { BUFFER = 64 * 1024 };

typedef struct {
    TmEncoding base;
    const TmGgufType *type;
} Blocks;

static bool read_blocks(const TmEncoding *self, const TmReading *reading, void *out, size_t size,
                        uint64_t offset, GError **error)
{
    const TmGgufType *type = ((const Blocks *)self)->type;
    size_t decoded = type->elements * sizeof(float);
    uint8_t stored[BUFFER];
    for (size_t done = 0; done < size;) {
        float edge[TM_MAX_BLOCK];
        size_t skip = (offset + done) % decoded;
        bool partial = skip > 0 || size - done < decoded;
        size_t blocks = partial ? 1 : MIN((size - done) / decoded, BUFFER / type->bytes);
        if (!tm_encoding_read(self->inner, reading, stored, blocks * type->bytes,
                              (offset + done) / decoded * type->bytes, error))
            return false;
        type->decode(stored, partial ? edge : (void *)((char *)out + done), blocks);
        size_t count = MIN(blocks * decoded - skip, size - done);
        if (partial)
            memcpy((char *)out + done, (char *)edge + skip, count);
        done += count;
    }
    return true;
}

TmEncoding *tm_encoding_blocks(const TmGgufType *type, const TmDtype *opaque, uint64_t bytes)
{
    return g_memdup2(&(Blocks){{.read = read_blocks, .block_type = opaque, .block_bytes = bytes}, type},
                     sizeof(Blocks));
}
