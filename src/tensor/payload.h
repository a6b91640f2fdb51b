/* The one reader of values: a tensor in C order and little-endian, as any type, however it is stored.
 *
 * Floats are converted to `type`, rounding to nearest even; a value that has no place in it fails with
 * ERANGE. Any other tensor gives its own bytes, and `type` must then be as wide as its own. A call that
 * succeeds has seen the file unchanged. */
#pragma once

#include "format/numbers/loss.h"
#include "io/forecast.h"

/* The tensor that its undecoded blocks are, if it has such; or else the tensor itself. */
TmTensor tm_payload_undecoded(const TmTensor *tensor);

uint64_t tm_payload_size(const TmTensor *tensor, const TmDtype *type);

/* Whether a float tensor can be given as this float type. F4 needs its elements in pairs. */
bool tm_payload_fits(const TmTensor *tensor, const TmDtype *type);

/* Whether these bytes lie in a file just as they are, and so can be mapped or copied by the kernel. */
bool tm_payload_range(const TmTensor *tensor, const TmDtype *type, TmRange *range);

/* Reads any range of bytes within the size. It may start or end inside an element. */
bool tm_payload_read(const TmTensor *tensor, const TmDtype *type, void *out, size_t size, uint64_t offset,
                     GError **error);

/* How to go through all of a tensor with io/workers.h. */
typedef struct {
    size_t elements; /* to read at a time; a power of two */
    bool alone;
} TmPace;

TmPace tm_payload_pace(const TmTensor *tensor);

typedef struct {
    /* Takes whole elements, on any thread but on one at a time. Returns false to end the scan. */
    bool (*take)(const void *bytes, size_t size, uint64_t offset, void *data, GError **error);
    void *data;
    bool measures; /* the loss */
    TmLoss loss;
} TmScan;

/* Gives every byte once, in whichever order is the fastest. */
bool tm_payload_scan(const TmTensor *tensor, const TmDtype *type, TmScan *scan, GError **error);

/* Tells the forecast where these bytes come from, if that is one range. A size past the end means the rest.
 */
void tm_payload_expect(const TmTensor *tensor, const TmDtype *type, uint64_t size, uint64_t offset,
                       TmForecast *forecast);
