/* How the values of two tensors differ. */
#pragma once

#include "format/tensor.h"
#include "io/progress.h"

/* Values within absolute + relative * |b| of each other are equal. */
typedef struct {
    bool given;
    double absolute;
    double relative;
} TmTolerance;

/* A figure is NaN where it is undefined, and for an opaque type. */
typedef struct {
    uint64_t differing;
    uint64_t total;     /* elements; bytes, for an opaque type */
    double largest;     /* NaN if no two numbers differ; infinite if one of a pair is infinite */
    double relative_l2; /* |b - a| / |a| */
    double cosine;      /* these two are not computed for tensors of one type and the same bytes */
    bool finite;        /* they were computed, and all values are */
} TmDifference;

/* Whether tm_tensor_difference can compare these. */
bool tm_tensors_comparable(const TmTensor *a, const TmTensor *b);

/* Without a tolerance, elements of one type differ if their bits do; of two types, if their values do. */
bool tm_tensor_difference(const TmTensor *a, const TmTensor *b, TmTolerance tolerance,
                          TmDifference *difference, TmProgress *progress, GError **error);

/* Sets *same if they have one type, one shape and the same bytes. */
bool tm_tensors_identical(const TmTensor *a, const TmTensor *b, bool *same, TmProgress *progress,
                          GError **error);
