/* Quantized codes and their scales, which give float32. They may lie in several tensors and files.
 *
 * The values are a stack of matrices. Each block of a matrix has a scale, and perhaps a zero and a bias:
 *
 *     (level of the code - (zero of the block + zero)) * (scale * factor / divisor) * after + (bias + base)
 *
 * in float32, from left to right. With `divides`, the first * is a /. */
#pragma once

#include "tensor/encoding.h"

/* How fields of a few bits fill the elements of a plane. */
typedef enum __attribute__((packed)) {
    TM_ALONG,            /* a row is one stream of bits, the lowest first */
    TM_ALONG_HIGH_FIRST, /* nibbles, the high one first */
    TM_DOWN,             /* a column is one such stream. Codes then have 2, 4 or 8 bits */
    TM_DOWN_AWQ,         /* a word has eight rows, as its nibbles 0 4 1 5 2 6 3 7 */
} TmPacking;

/* A tensor that is read as rows. It owns the tensor's encoding, and is absent if that has no file. */
typedef struct {
    TmTensor tensor;
    uint64_t columns; /* of the tensor's own elements */
    uint8_t bits;     /* of a field; 0 for floats */
    TmPacking packing;
} TmPlane;

/* With `transposed`, its last two axes change places. `tensor` is copied, but its encoding must outlive the
 * plane. `type` may be any as wide as its own, or U8. */
TmPlane tm_plane_of(const TmTensor *tensor, const TmDtype *type, bool transposed);

typedef struct {
    uint64_t rows; /* of one matrix */
    uint64_t columns;
    uint64_t block_rows;
    uint64_t block_columns;
    TmPlane codes;
    TmPlane scales; /* these three have an element for each block */
    TmPlane zeros;
    TmPlane biases;
    TmPlane groups;        /* I32: the column of blocks to which each column belongs */
    TmPlane map;           /* the level of each code; or else */
    const TmDtype *levels; /* the type whose bits the codes are; or NULL for unsigned integers */
    float zero;
    float factor;
    float divisor;
    float after;
    float base;
    bool divides; /* not with a plane of groups */
} TmScaled;

enum { TM_MAX_GROUPS = 65536 }; /* in a row, if there is a plane of groups */

/* With no planes, and constants that change nothing: adding +0 would lose the sign of a zero. */
#define TM_SCALED_INIT ((TmScaled){.block_rows = 1, .factor = 1, .divisor = 1, .after = 1, .base = -0.0F})

void tm_scaled_clear(TmScaled *scaled);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmScaled, tm_scaled_clear)

/* It takes the planes, which must be large enough. */
TmEncoding *tm_encoding_scaled(TmScaled *scaled);
