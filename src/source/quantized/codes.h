/* Quantized weights as they are stored: codes, which mean nothing without their scale. It goes by names and
 * types, whatever the scheme. */
#pragma once

#include "source/checkpoint.h"

/* Sets `codes` in each tensor that has a scale, and `has_codes` in the checkpoint. */
void tm_codes_mark(TmCheckpoint *checkpoint);

/* The tensor of the source that a result has under this name as it is, or NULL. */
typedef const TmTensor *TmUntouched(const char *name, const void *data);

/* The source's codes whose scale a result would apply to its tensor of this name, or NULL. */
const TmTensor *tm_codes_scaled_as(const TmCheckpoint *source, const char *name, TmUntouched *untouched,
                                   const void *data);

/* Says why values that those codes cannot hold may not take their place. Returns false. */
bool tm_codes_refuse(const TmTensor *codes, GError **error);
