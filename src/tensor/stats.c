#include "tensor/stats.h"

#include "format/numbers/convert.h"
#include "format/numbers/sums.h"
#include "tensor/tally.h"

#include <math.h>

typedef struct {
    uint64_t nan;
    uint64_t inf;
    uint64_t count; /* of the finite values, of which the rest tells */
    double min;
    double max;
    long double mean;
    long double squares; /* about the mean */
} Figures;

typedef struct {
    bool counts_only;
    Figures all;
} Job;

/* Each part is summed about a value of its own and then merged, which loses no digits to a large mean. */
static void add_part(Figures *all, const Figures *part)
{
    all->nan += part->nan;
    all->inf += part->inf;
    if (part->count == 0)
        return;
    all->min = all->count ? MIN(all->min, part->min) : part->min;
    all->max = all->count ? MAX(all->max, part->max) : part->max;
    long double shift = part->mean - all->mean;
    long double share = (long double)part->count / (long double)(all->count + part->count);
    all->squares += part->squares + shift * shift * share * (long double)all->count;
    all->mean += shift * share;
    all->count += part->count;
}

static bool measure_singles(const TmBatch *batch, Figures *part)
{
    float room[TM_BATCH];
    const TmLooseFloat *values = tm_as_singles(batch->type, batch->stored, room, batch->count);
    TmSums sums = tm_sums_of(values, batch->count);
    if (!isfinite(sums.min) || !isfinite(sums.max))
        return false;
    double shift = sums.sum / (double)batch->count;
    *part = (Figures){
        0, 0, batch->count, sums.min, sums.max, values[0] + shift, MAX(sums.squares - sums.sum * shift, 0)};
    return true;
}

static void measure_any(const TmBatch *batch, Figures *part)
{
    double values[TM_BATCH * 2];
    size_t last = batch->type->kind == TM_KIND_COMPLEX;
    tm_decode(batch->type, batch->stored, values, batch->count);
    *part = (Figures){.min = INFINITY, .max = -INFINITY};
    for (size_t i = 0; i < batch->count; i++) {
        const double *both = values + i * (last + 1);
        if (isnan(both[0]) || isnan(both[last]))
            part->nan++;
        else if (isinf(both[0]) || isinf(both[last]))
            part->inf++;
        else if (!last)
            values[part->count++] = both[0];
    }
    for (size_t i = 0; i < part->count; i++) {
        part->min = MIN(part->min, values[i]);
        part->max = MAX(part->max, values[i]);
        part->mean += values[i];
    }
    part->mean /= (long double)MAX(part->count, 1);
    for (size_t i = 0; i < part->count; i++)
        part->squares += (values[i] - part->mean) * (values[i] - part->mean);
}

static void add_batch(void *figures, const TmBatch *batch, const void *job)
{
    Figures part;
    if (((const Job *)job)->counts_only && tm_surely_finite(batch->type, batch->stored, batch->count))
        return;
    if (!tm_fits_singles(batch->type) || !measure_singles(batch, &part))
        measure_any(batch, &part);
    add_part(figures, &part);
}

static bool merge_figures(const void *figures, void *job)
{
    add_part(&((Job *)job)->all, figures);
    return true;
}

bool tm_tensor_stats(const TmTensor *tensor, bool counts_only, TmStats *stats, TmProgress *progress,
                     GError **error)
{
    Job job = {.counts_only = counts_only};
    bool ok =
        tm_tally(tensor, NULL, &(TmTally){sizeof(Figures), add_batch, merge_figures, &job}, progress, error);
    const Figures *all = &job.all;
    *stats = (TmStats){all->nan, all->inf, NAN, NAN, NAN, NAN};
    if (all->count && !counts_only)
        *stats =
            (TmStats){all->nan, all->inf,          all->min,
                      all->max, (double)all->mean, (double)sqrtl(all->squares / (long double)all->count)};
    return ok;
}

static void count_batch(void *figures, const TmBatch *batch, const void *histogram)
{
    uint64_t *counts = figures;
    const double *edges = ((const TmHistogram *)histogram)->edges;
    double scale = 1 / (edges[1] - edges[0]);
    double values[TM_BATCH];
    tm_decode(batch->type, batch->stored, values, batch->count);
    for (size_t i = 0; i < batch->count; i++) {
        if (!isfinite(values[i]))
            continue;
        /* Rounding can put the estimate beside the bin that the edges mean. */
        double estimate = (values[i] - edges[0]) * scale;
        size_t bin = estimate > 0 && estimate < TM_BINS ? (size_t)estimate : 0;
        while (bin > 0 && values[i] < edges[bin])
            bin--;
        while (bin + 1 < TM_BINS && values[i] >= edges[bin + 1])
            bin++;
        counts[bin]++;
    }
}

static bool merge_counts(const void *figures, void *histogram)
{
    for (size_t bin = 0; bin < TM_BINS; bin++)
        ((TmHistogram *)histogram)->counts[bin] += ((const uint64_t *)figures)[bin];
    return true;
}

bool tm_tensor_histogram(const TmTensor *tensor, const TmStats *stats, TmHistogram *histogram,
                         TmProgress *progress, GError **error)
{
    double margin = stats->min == stats->max ? 0.5 : 0;
    double first = stats->min - margin;
    double last = stats->max + margin;
    /* Their distance may overflow, and then that of their halves does not. */
    double factor = isfinite(last - first) ? 1 : 2;
    *histogram = (TmHistogram){.edges[TM_BINS] = last};
    for (size_t bin = 0; bin < TM_BINS; bin++)
        histogram->edges[bin] =
            (first / factor + (double)bin * ((last / factor - first / factor) / TM_BINS)) * factor;
    return tm_tally(tensor, NULL, &(TmTally){sizeof histogram->counts, count_batch, merge_counts, histogram},
                    progress, error);
}
