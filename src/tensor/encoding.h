/* An encoding is one way in which a tensor's values lie in a file. Each is a file of encodings/.
 *
 * Encodings stack: strides over swapped bytes over a plain range is a big-endian array in Fortran
 * order. The plain range at the bottom is NULL. All but encodings read through tensor/payload.h. */
#pragma once

#include "io/file.h"

/* A tensor whose file is open. */
typedef struct {
    const TmTensor *tensor;
    TmLoan loan;
} TmReading;

/* Takes `count` elements that belong at element `first` in C order. */
typedef bool TmRunSink(void *elements, size_t count, uint64_t first, void *data, GError **error);

/* The first member of one allocation, which holds the encoding's parameters too. */
struct TmEncoding {
    /* Gives whole elements of the tensor's own type. `size` and `offset` count their bytes. */
    bool (*read)(const TmEncoding *self, const TmReading *reading, void *out, size_t size, uint64_t offset,
                 GError **error);

    /* Gives all elements, in runs of any order. NULL unless that is faster than reading from the
     * start. A run starts at an odd element only if the last dimension is odd. */
    bool (*scan)(const TmEncoding *self, const TmReading *reading, TmRunSink *sink, void *data,
                 GError **error);

    void (*clear)(TmEncoding *self); /* frees what the parameters own; may be NULL */
    bool scattered;                  /* long reads cost much less than many short ones */
    bool serial;                     /* it must be read in order to be quick */
    /* For blocks that decode to the tensor's type: the opaque type that they are, and their bytes. */
    const TmDtype *block_type;
    uint64_t block_bytes;
    TmEncoding *inner; /* what it reads from, and owns */
};

/* Both take NULL. */
bool tm_encoding_read(const TmEncoding *encoding, const TmReading *reading, void *out, size_t size,
                      uint64_t offset, GError **error);
void tm_encoding_free(TmEncoding *encoding);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmEncoding, tm_encoding_free)
