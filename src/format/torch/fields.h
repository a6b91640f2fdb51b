/* The fields of torch's objects in a pickle. All of these take NULL, and any kind of value. */
#pragma once

#include "format/dtype.h"
#include "format/torch/pickle.h"

enum { TM_TORCH_MAX_RANK = 64 };

/* An attribute of an object or an entry of a dict, or NULL. It gives up on those with over 1,024. */
TmValue *tm_value_field(const TmValue *value, const char *name);

/* A tuple, a list or a torch.Size of up to TM_TORCH_MAX_RANK counts. */
bool tm_value_counts(const TmValue *value, uint64_t *counts, uint32_t *rank, GError **why);

/* A global such as torch.float32. */
bool tm_value_dtype(const TmValue *global, const TmDtype **type, GError **why);
