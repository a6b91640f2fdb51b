/* A tensor as an array in memory, and the parts of it that slices choose. */
#pragma once

#include "format/npy/npy.h"
#include "io/file.h"
#include "io/progress.h"

typedef struct {
    TmTensor tensor;
    const TmDtype *type; /* of its items */
    size_t item;         /* their size in bytes */
    size_t rank;
    uint64_t shape[TM_NPY_MAX_RANK]; /* counts groups where the type is packed */
} TmArray;

/* As `type`, or as its view shows it if that is NULL. Only floats have other types than their own. */
bool tm_array_of(const TmTensor *tensor, const TmNpyStyle *style, const TmDtype *type, TmArray *array,
                 GError **error);

/* As tm_npy_descr. */
char *tm_array_descr(const TmArray *array);

/* `count` indexes along an axis, `step` apart. */
typedef struct {
    uint64_t start;
    uint64_t count;
    uint64_t step;
} TmSpan;

/* Equal runs of bytes at even distances, in the order of their offsets. */
typedef struct {
    uint64_t start;
    uint64_t run; /* the bytes of each */
    uint64_t runs;
    size_t rank;
    uint64_t counts[TM_NPY_MAX_RANK];
    uint64_t steps[TM_NPY_MAX_RANK]; /* in bytes */
} TmPart;

/* One span for each axis, or NULL for all of the array. Fails if one leaves it. */
bool tm_array_part(const TmArray *array, const TmSpan *spans, TmPart *part, GError **error);

/* Reads its runs one after the other into `out`. Progress is reported only while no other thread works. */
bool tm_array_read(const TmArray *array, const TmPart *part, void *out, TmProgress *progress, GError **error);
