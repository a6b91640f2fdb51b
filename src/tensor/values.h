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

typedef struct {
    uint64_t differing;
    uint64_t total; /* elements; bytes, for an opaque type */
    double largest; /* NaN if no two numbers differ; infinite if one of a pair is infinite */
} TmDifference;

/* Whether tm_tensor_difference can compare these. */
bool tm_tensors_comparable(const TmTensor *a, const TmTensor *b);

bool tm_tensors_same_shape(const TmTensor *a, const TmTensor *b);

/* Elements of one type differ if their bits do; of two types, if their values do. */
bool tm_tensor_difference(const TmTensor *a, const TmTensor *b, TmDifference *difference,
                          TmProgress *progress, GError **error);
