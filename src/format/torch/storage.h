/* The storage of a tensor, as a pickle of torch's names it. */
#pragma once

#include "format/tensor.h"
#include "format/torch/pickle.h"

typedef struct {
    const TmValue *key;  /* a text */
    const TmDtype *type; /* NULL if SafeTensors lacks it */
    unsigned width;
    uint64_t size;  /* in bytes */
    uint64_t start; /* of a legacy view, within the storage of that key */
} TmStorage;

/* Fails unless the value is the persistent id of a storage. */
bool tm_storage_read(const TmValue *value, TmStorage *storage, GError **error);
