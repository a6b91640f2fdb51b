/* Figures about the values of stored tensors, read in constant memory. */
#pragma once

#include "io/file.h"
#include "io/progress.h"

typedef struct {
    uint64_t nan;
    uint64_t inf;
    /* Of the finite values; NaN if there are none, or if they are complex. */
    double min;
    double max;
    double mean;
    double std;
} TmStats;

/* Not for opaque types. With `counts_only`, the other figures stay NaN. */
bool tm_tensor_stats(const TmTensor *tensor, bool counts_only, TmStats *stats, TmProgress *progress,
                     GError **error);

enum { TM_BINS = 32 };

/* As numpy.histogram makes it of the finite values, in float64. */
typedef struct {
    double edges[TM_BINS + 1];
    uint64_t counts[TM_BINS];
} TmHistogram;

/* `stats` are the tensor's, and have a minimum. */
bool tm_tensor_histogram(const TmTensor *tensor, const TmStats *stats, TmHistogram *histogram,
                         TmProgress *progress, GError **error);
