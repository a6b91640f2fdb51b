/* What the calls in a pickle of torch's would rebuild: tensors, and NumPy's arrays and scalars. */
#pragma once

#include "format/torch/dtensor.h"
#include "format/torch/storage.h"

typedef struct {
    const TmDtype *type;
    uint32_t rank;
    uint64_t shape[TM_TORCH_MAX_RANK];   /* counts pairs, for F4 */
    uint64_t strides[TM_TORCH_MAX_RANK]; /* in elements */
    bool contiguous;
    bool conjugate;
    bool negative;
    bool big_endian;
    uint64_t size;  /* of its values */
    uint64_t start; /* the bytes of the storage before its first */
    uint64_t end;   /* and up to the end of its last */
    TmStorage storage;
    bool boxed; /* it is what one rank has of a DTensor */
    TmBox box;
} TmRebuilt;

typedef enum {
    TM_REBUILT_NOTHING, /* it is no tensor */
    TM_REBUILT_TENSOR,
    TM_REBUILT_SCALAR,  /* of NumPy's */
    TM_REBUILT_REFUSED, /* a tensor that we cannot read; sets *why */
} TmRebuiltKind;

TmRebuiltKind tm_rebuild(const TmValue *value, TmRebuilt *rebuilt, GError **why);
