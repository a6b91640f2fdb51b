/* DLPack 1.1, by which array libraries hand each other their memory. */
#pragma once

#include "tensor/array.h"

/* Its DLTensor. */
typedef struct {
    void *data;
    int32_t device;
    int32_t device_number;
    int32_t rank;
    uint32_t type; /* a byte each for the code and the bits, then the lanes */
    const uint64_t *shape;
    const int64_t *strides; /* in items; NULL for C order */
    uint64_t offset;
} TmDlTensor;

/* Fails with ENOTSUP if DLPack cannot describe it. */
bool tm_dlpack_check(const TmArray *array, GError **error);

/* A DLManagedTensorVersioned or a DLManagedTensor, whose deleter releases `owner`. */
void *tm_dlpack_wrap(const TmArray *array, void *data, bool versioned, GDestroyNotify release, void *owner);

/* The type of one that is in main memory, and the strides of its TM_NPY_MAX_RANK axes at most, in bytes. */
const TmDtype *tm_dlpack_read(const TmDlTensor *tensor, int64_t *strides, GError **error);
