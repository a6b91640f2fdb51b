/* The ways in which a pickle spells bytes. */
#pragma once

#include "format/torch/pickle.h"

/* An abridged pickle has the persistent id (TM_FAR, offset, size, their start) for long ones. */
#define TM_FAR "bytes in the file"
enum { TM_FAR_START = 512 };

bool tm_value_has_bytes(const TmValue *value);
bool tm_value_is_far(const TmValue *value, uint64_t *offset, uint64_t *size);

/* All of them, or only the start of far ones. */
GBytes *tm_value_bytes(const TmValue *content);

/* At least their first TM_FAR_START. */
GBytes *tm_value_start(const TmValue *content);
