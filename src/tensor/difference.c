#include "tensor/difference.h"

#include "format/numbers/convert.h"
#include "format/numbers/sums.h"
#include "tensor/tally.h"

#include <math.h>
#include <string.h>

/* As in TmPairSums. The squares of float64 need the wider range. */
typedef struct {
    long double aa, bb, ab, dd;
    double largest;
    uint64_t differing;
    bool measured; /* some two numbers differ */
} Figures;

typedef struct {
    TmTolerance tolerance;
    Figures all;
} Job;

/* A double cannot hold every 64-bit integer. */
typedef struct {
    long double real;
    long double imaginary;
} Number;

bool tm_tensors_comparable(const TmTensor *a, const TmTensor *b)
{
    bool opaque = a->dtype->kind == TM_KIND_OPAQUE || b->dtype->kind == TM_KIND_OPAQUE;
    return tm_tensors_same_shape(a, b) && (!opaque || (a->dtype == b->dtype && a->size == b->size));
}

static void compare_bytes(void *differ, const TmBatch *batches, G_GNUC_UNUSED const void *data)
{
    *(bool *)differ = *(bool *)differ || memcmp(batches[0].stored, batches[1].stored,
                                                batches->count * batches->type->bits / 8) != 0;
}

static bool merge_sameness(const void *differ, void *same)
{
    return *(bool *)same = !*(const bool *)differ;
}

bool tm_tensors_identical(const TmTensor *a, const TmTensor *b, bool *same, TmProgress *progress,
                          GError **error)
{
    *same = a->dtype == b->dtype && tm_tensors_comparable(a, b);
    return !*same ||
           tm_tally(a, b, &(TmTally){sizeof(bool), compare_bytes, merge_sameness, same}, progress, error);
}

static void add_part(Figures *all, const Figures *part)
{
    *all = (Figures){all->aa + part->aa,
                     all->bb + part->bb,
                     all->ab + part->ab,
                     all->dd + part->dd,
                     MAX(all->largest, part->largest),
                     all->differing + part->differing,
                     all->measured || part->measured};
}

static bool compare_singles(const TmBatch *batches, TmTolerance tolerance, Figures *part)
{
    float room[2][TM_BATCH];
    const TmLooseFloat *a = tm_as_singles(batches[0].type, batches[0].stored, room[0], batches->count);
    const TmLooseFloat *b = tm_as_singles(batches[1].type, batches[1].stored, room[1], batches->count);
    TmPairSums sums = tm_pair_sums_of(a, b, batches->count);
    if (!isfinite(sums.aa + sums.bb))
        return false;
    uint64_t differing = batches[0].type == batches[1].type ? sums.unlike : sums.unequal;
    *part = (Figures){sums.aa,      sums.bb, sums.ab, sums.dd, sums.largest, tolerance.given ? 0 : differing,
                      differing > 0};
    for (size_t i = 0; tolerance.given && i < batches->count; i++)
        part->differing += fabs((double)b[i] - a[i]) > tolerance.absolute + tolerance.relative * fabsf(b[i]);
    return true;
}

static uint64_t bits_at(const TmBatch *batch, size_t i)
{
    uint64_t bits = 0;
    unsigned width = batch->type->bits;
    if (width < 8)
        return (uint8_t)batch->stored[i / 2] >> (i % 2 * 4) & 0xF;
    memcpy(&bits, batch->stored + i * (width / 8), width / 8);
    return bits;
}

static Number number_at(const TmBatch *batch, const double *values, size_t i)
{
    if (batch->type->id == TM_U64)
        return (Number){(long double)bits_at(batch, i), 0};
    if (batch->type->id == TM_I64)
        return (Number){(long double)(int64_t)bits_at(batch, i), 0};
    return batch->type->kind == TM_KIND_COMPLEX ? (Number){values[2 * i], values[2 * i + 1]}
                                                : (Number){values[i], 0};
}

static long double gap(long double a, long double b)
{
    return a == b || (isnan(a) && isnan(b)) ? 0 : fabsl(a - b);
}

static long double length(long double real, long double imaginary)
{
    return imaginary == 0 ? fabsl(real) : hypotl(real, imaginary);
}

static void compare_any(const TmBatch *batches, TmTolerance tolerance, Figures *part)
{
    double values[2][TM_BATCH * 2];
    tm_decode(batches[0].type, batches[0].stored, values[0], batches->count);
    tm_decode(batches[1].type, batches[1].stored, values[1], batches->count);
    *part = (Figures){0};
    for (size_t i = 0; i < batches->count; i++) {
        Number a = number_at(&batches[0], values[0], i);
        Number b = number_at(&batches[1], values[1], i);
        part->aa += a.real * a.real + a.imaginary * a.imaginary;
        part->bb += b.real * b.real + b.imaginary * b.imaginary;
        part->ab += a.real * b.real + a.imaginary * b.imaginary;
        long double distance = length(gap(a.real, b.real), gap(a.imaginary, b.imaginary));
        if (batches[0].type == batches[1].type ? bits_at(&batches[0], i) == bits_at(&batches[1], i)
                                               : distance == 0)
            continue;
        part->dd += distance * distance;
        part->largest = fmax(part->largest, (double)distance);
        part->measured |= !isnan(distance);
        part->differing +=
            !tolerance.given || !isfinite(distance) ||
            (double)distance > tolerance.absolute + tolerance.relative * (double)length(b.real, b.imaginary);
    }
}

static void add_batches(void *figures, const TmBatch *batches, const void *data)
{
    const Job *job = data;
    Figures part;
    if (!tm_fits_singles(batches[0].type) || !tm_fits_singles(batches[1].type) ||
        !compare_singles(batches, job->tolerance, &part))
        compare_any(batches, job->tolerance, &part);
    add_part(figures, &part);
}

static bool merge_figures(const void *figures, void *job)
{
    add_part(&((Job *)job)->all, figures);
    return true;
}

bool tm_tensor_difference(const TmTensor *a, const TmTensor *b, TmTolerance tolerance,
                          TmDifference *difference, TmProgress *progress, GError **error)
{
    *difference = (TmDifference){0, tm_tally_count(a), NAN, NAN, NAN, false};
    uint64_t start = progress->done;
    bool same = false;
    if (!tm_tensors_identical(a, b, &same, progress, error))
        return false;
    if (same)
        return true;
    progress->done = start;
    bool opaque = a->dtype->kind == TM_KIND_OPAQUE;
    Job job = {.tolerance = opaque ? (TmTolerance){0} : tolerance};
    if (!tm_tally(a, b, &(TmTally){sizeof(Figures), add_batches, merge_figures, &job}, progress, error))
        return false;
    const Figures *all = &job.all;
    difference->differing = all->differing;
    if (!opaque && all->measured)
        difference->largest = all->largest;
    difference->finite = !opaque && isfinite(all->aa + all->bb);
    if (difference->finite) {
        difference->relative_l2 = (double)sqrtl(all->dd / all->aa);
        difference->cosine = (double)CLAMP(all->ab / sqrtl(all->aa * all->bb), -1, 1);
    }
    return true;
}
