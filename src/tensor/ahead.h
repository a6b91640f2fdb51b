/* Preparing the next read of a view while the client takes the last. For any thread. */
#pragma once

#include "tensor/view.h"

typedef struct TmAhead TmAhead;

/* The tensors that it is given must outlive it. It holds at most a few reads. */
TmAhead *tm_ahead_new(TmNpyStyle style);
void tm_ahead_free(TmAhead *ahead);

/* tm_view_slice, from what is prepared if that fits. A long read notes what will probably follow. */
bool tm_ahead_slice(TmAhead *ahead, const TmTensor *tensor, size_t size, uint64_t offset, TmSlice *slice,
                    GError **error);

/* Prepares what was noted last, if anything. An error is left for the read to meet. */
void tm_ahead_prepare(TmAhead *ahead);
