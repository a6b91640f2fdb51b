/* The header of a GGUF file, versions 2 and 3. */
#pragma once

#include "format/arena.h"
#include "format/error.h"

#include <stdint.h>

#define TM_GGUF_MAGIC "GGUF"

typedef struct {
    const char *name;
    const uint64_t *shape; /* in NumPy's order */
    uint32_t rank;
    uint32_t type;
    uint64_t offset; /* from the start of the file */
} TmGgufTensor;

/* Ready for use when zeroed. */
typedef struct {
    GArray *tensors; /* of TmGgufTensor, by their offsets */
    GTree *metadata; /* without the keys about splitting */
    unsigned parts;  /* of a split checkpoint, or 0 */
    TmArena arena;
} TmGguf;

/* `text` is the start of the file. Fails with ENODATA if the header goes on. */
bool tm_gguf_parse(const char *text, size_t size, TmGguf *gguf, GError **error);

void tm_gguf_clear(TmGguf *gguf);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmGguf, tm_gguf_clear)
