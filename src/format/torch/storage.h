/* The storage of a tensor, as a pickle of torch's names it. */
#pragma once

#include "format/tensor.h"
#include "format/torch/pickle.h"

typedef struct {
    const TmValue *key;     /* a text */
    const TmValue *content; /* or the bytes in the pickle that hold it, as in format/torch/bytes.h */
    const TmDtype *type;    /* NULL if SafeTensors lacks it */
    unsigned width;
    uint64_t size;  /* in bytes */
    uint64_t start; /* of a legacy view within the storage of that key, or of the values in the content */
} TmStorage;

bool tm_value_is_storage(const TmValue *value);

bool tm_storage_read(const TmValue *value, TmStorage *storage, GError **error);
