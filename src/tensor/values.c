#include "tensor/values.h"

#include "format/numbers/convert.h"
#include "tensor/payload.h"

#include <math.h>
#include <string.h>

enum { BATCH = 8192 };

/* Some elements of a tensor, as stored and as numbers. An opaque tensor is read as bytes. */
typedef struct {
    const TmDtype *type;
    size_t count;
    char stored[BATCH * sizeof(uint64_t)];
    double values[BATCH * 2];
} Batch;

static uint64_t countable(const TmTensor *tensor)
{
    return tensor->dtype->kind == TM_KIND_OPAQUE ? tensor->size : tm_tensor_elements(tensor);
}

static bool read_batch(const TmTensor *tensor, uint64_t first, Batch *batch, TmProgress *progress,
                       GError **error)
{
    const TmDtype *type = batch->type = tensor->dtype->kind == TM_KIND_OPAQUE ? TM_TYPE(U8) : tensor->dtype;
    batch->count = MIN(countable(tensor) - first, BATCH);
    size_t size = batch->count * type->bits / 8;
    return tm_payload_read(tensor, tensor->dtype, batch->stored, size, first * type->bits / 8, error) &&
           tm_progress_add(progress, size, error);
}

typedef struct {
    uint64_t count;
    long double mean;
    long double squares; /* about the mean */
} Moments;

/* Each batch is summed about its own mean and then merged, which loses no digits to a large mean. */
static void add_moments(Moments *all, const double *values, size_t count)
{
    long double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    long double mean = sum / (long double)count;
    long double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (values[i] - mean) * (values[i] - mean);
    long double shift = mean - all->mean;
    long double share = (long double)count / (long double)(all->count + count);
    all->squares += squares + shift * shift * share * (long double)all->count;
    all->mean += shift * share;
    all->count += count;
}

/* Counts the other values, and moves the finite ones to the front. */
static size_t sift(Batch *batch, TmStats *stats)
{
    size_t last = batch->type->kind == TM_KIND_COMPLEX;
    size_t finite = 0;
    for (size_t i = 0; i < batch->count; i++) {
        const double *parts = batch->values + i * (last + 1);
        if (isfinite(parts[0]) && isfinite(parts[last]))
            batch->values[finite++] = parts[0];
        else if (isnan(parts[0]) || isnan(parts[last]))
            stats->nan++;
        else
            stats->inf++;
    }
    return finite;
}

bool tm_tensor_stats(const TmTensor *tensor, bool counts_only, TmStats *stats, TmProgress *progress,
                     GError **error)
{
    *stats = (TmStats){.min = NAN, .max = NAN, .mean = NAN, .std = NAN};
    g_autofree Batch *batch = g_new(Batch, 1);
    Moments moments = {0};
    double min = INFINITY;
    double max = -INFINITY;
    for (uint64_t first = 0; first < countable(tensor); first += BATCH) {
        if (!read_batch(tensor, first, batch, progress, error))
            return false;
        tm_decode(batch->type, batch->stored, batch->values, batch->count);
        size_t finite = sift(batch, stats);
        if (counts_only || finite == 0 || batch->type->kind == TM_KIND_COMPLEX)
            continue;
        for (size_t i = 0; i < finite; i++) {
            min = MIN(min, batch->values[i]);
            max = MAX(max, batch->values[i]);
        }
        add_moments(&moments, batch->values, finite);
    }
    if (moments.count)
        *stats = (TmStats){
            stats->nan, stats->inf,           min,
            max,        (double)moments.mean, (double)sqrtl(moments.squares / (long double)moments.count)};
    return true;
}

bool tm_tensors_same_shape(const TmTensor *a, const TmTensor *b)
{
    return a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof(uint64_t)) == 0;
}

bool tm_tensors_comparable(const TmTensor *a, const TmTensor *b)
{
    bool opaque = a->dtype->kind == TM_KIND_OPAQUE || b->dtype->kind == TM_KIND_OPAQUE;
    return tm_tensors_same_shape(a, b) && (!opaque || (a->dtype == b->dtype && a->size == b->size));
}

static uint64_t bits_at(const Batch *batch, size_t i)
{
    uint64_t bits = 0;
    unsigned width = batch->type->bits;
    if (width < 8)
        return (uint8_t)batch->stored[i / 2] >> (i % 2 * 4) & 0xF;
    memcpy(&bits, batch->stored + i * (width / 8), width / 8);
    return bits;
}

/* A double cannot hold every 64-bit integer. */
static long double real_at(const Batch *batch, size_t i)
{
    if (batch->type->id == TM_U64)
        return (long double)bits_at(batch, i);
    if (batch->type->id == TM_I64)
        return (long double)(int64_t)bits_at(batch, i);
    return batch->values[batch->type->kind == TM_KIND_COMPLEX ? 2 * i : i];
}

static long double imaginary_at(const Batch *batch, size_t i)
{
    return batch->type->kind == TM_KIND_COMPLEX ? batch->values[2 * i + 1] : 0;
}

static long double gap(long double a, long double b)
{
    return a == b || (isnan(a) && isnan(b)) ? 0 : fabsl(a - b);
}

static void compare_batches(Batch *a, Batch *b, TmDifference *difference)
{
    bool by_bits = a->type == b->type;
    if (by_bits && memcmp(a->stored, b->stored, a->count * a->type->bits / 8) == 0)
        return;
    tm_decode(a->type, a->stored, a->values, a->count);
    tm_decode(b->type, b->stored, b->values, b->count);
    for (size_t i = 0; i < a->count; i++) {
        if (by_bits && bits_at(a, i) == bits_at(b, i))
            continue;
        long double distance = gap(real_at(a, i), real_at(b, i));
        long double sideways = gap(imaginary_at(a, i), imaginary_at(b, i));
        if (sideways != 0)
            distance = hypotl(distance, sideways);
        if (by_bits || distance != 0) {
            difference->differing++;
            difference->largest = fmax(difference->largest, (double)distance);
        }
    }
}

bool tm_tensor_difference(const TmTensor *a, const TmTensor *b, TmDifference *difference,
                          TmProgress *progress, GError **error)
{
    *difference = (TmDifference){.total = countable(a), .largest = NAN};
    g_autofree Batch *batches = g_new(Batch, 2);
    for (uint64_t first = 0; first < difference->total; first += BATCH) {
        if (!read_batch(a, first, &batches[0], progress, error) ||
            !read_batch(b, first, &batches[1], NULL, error))
            return false;
        compare_batches(&batches[0], &batches[1], difference);
    }
    if (a->dtype->kind == TM_KIND_OPAQUE)
        difference->largest = NAN;
    return true;
}
