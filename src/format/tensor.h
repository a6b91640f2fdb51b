/* What a tensor is, and where its payload lies. Only tensor/payload.h reads that. */
#pragma once

#include "format/dtype.h"

/* Offsets and sizes stay below this, so that widening and adding a header cannot overflow. */
#define TM_MAX_BYTES (UINT64_C(1) << 59)

typedef struct TmEncoding TmEncoding;
typedef struct TmFile TmFile;

typedef struct {
    const char *name;
    const TmDtype *dtype;
    const uint64_t *shape;
    TmFile *file;         /* set by whoever opened it */
    TmEncoding *encoding; /* likewise; NULL for one plain range */
    uint64_t offset;      /* of the stored bytes, from the start of the file */
    uint64_t size;        /* of the values in C order, however they are stored */
    uint32_t rank;
    bool codes; /* of a quantized weight, whose scale is another tensor */
} TmTensor;

/* The product of the dimensions. Readers refuse a shape for which it overflows. */
uint64_t tm_tensor_elements(const TmTensor *tensor);

/* The bytes that this shape takes at `bits` an element. Fails on overflow or a partial byte. */
bool tm_shape_bytes(const uint64_t *shape, size_t rank, unsigned bits, uint64_t *bytes, GError **error);

bool tm_tensors_same_shape(const TmTensor *a, const TmTensor *b);
