#include "tensor/computed/largest.h"
#include "tensor/computed/merges.h"

#include <string.h>

typedef struct {
    TmFormula base;
    const double *weights;
    double density;
    TmLargest largest[]; /* by input */
} Ties;

/* The rooms. */
enum { OWN, TOTAL, RISE, RISE_WEIGHT, FALL, FALL_WEIGHT, ROOMS };

static bool study(TmFormula *self, GError **error)
{
    Ties *ties = (Ties *)self;
    uint64_t all = tm_tensor_elements(self->inputs);
    uint64_t kept = CLAMP((uint64_t)(ties->density * (double)all), 1, all);
    bool ok = true;
    for (size_t i = 1; ok && i < self->count; i++)
        ok = tm_find_largest(self, i, kept, &ties->largest[i], error);
    return ok;
}

TM_INLINE float only_if(bool condition, float value)
{
    return tm_float_of(tm_bits_of(value) & -(uint32_t)condition);
}

/* The rooms are `stride` apart. */
TM_VECTORISED(vote, (float *room, size_t stride, size_t count, int32_t least, float weight),
              (room, stride, count, least, weight))
{
#pragma GCC ivdep
    for (size_t i = 0; i < count; i++) {
        float own = room[OWN * stride + i];
        own = only_if((int32_t)(tm_bits_of(own) & TM_MAGNITUDE) >= least, own * weight);
        room[TOTAL * stride + i] += own;
        room[RISE * stride + i] += only_if(own > 0, own);
        room[RISE_WEIGHT * stride + i] += only_if(own > 0, weight);
        room[FALL * stride + i] += only_if(own < 0, own);
        room[FALL_WEIGHT * stride + i] += only_if(own < 0, weight);
    }
}

TM_VECTORISED(elect, (TmLooseFloat *restrict out, const float *restrict room, size_t count),
              (out, room, count))
{
    for (size_t i = 0; i < count; i++) {
        float total = room[TOTAL * count + i];
        bool rises = total >= 0;
        bool falls = total < 0;
        float sum = only_if(rises, room[RISE * count + i]) + only_if(falls, room[FALL * count + i]) +
                    only_if(!(rises | falls), total);
        float weight =
            only_if(rises, room[RISE_WEIGHT * count + i]) + only_if(falls, room[FALL_WEIGHT * count + i]);
        out[i] += sum / (weight + only_if(weight == 0, 1));
    }
}

static bool compute(const TmFormula *self, TmPortion batch, GError **error)
{
    const Ties *ties = (const Ties *)self;
    size_t count = batch.count;
    memset(batch.room + TOTAL * count, 0, (ROOMS - TOTAL) * count * sizeof(float));
    if (!tm_formula_read(self, 0, batch.out, count, batch.first, error))
        return false;
    for (size_t i = 1; i < self->count; i++) {
        if (!tm_formula_read(self, i, batch.room, count, batch.first, error))
            return false;
        tm_subtract_base(batch.room, batch.out, count);
        TmLargest largest = ties->largest[i];
        size_t before = CLAMP(largest.end, batch.first, batch.first + count) - batch.first;
        float weight = (float)ties->weights[i - 1];
        vote(batch.room, count, before, (int32_t)largest.least, weight);
        vote(batch.room + before, count, count - before, (int32_t)MIN(largest.least + 1, TM_MAGNITUDE),
             weight);
    }
    elect(batch.out, batch.room, count);
    return true;
}

TmTensor tm_merge_ties(TmMerging merging)
{
    /* No power of two, so that the rooms do not share lines of the cache. */
    static const TmArithmetic arithmetic = {compute, study, .batch = 16384 + 80, .rooms = ROOMS};
    Ties *ties = g_malloc0(sizeof(Ties) + merging.count * sizeof(TmLargest));
    ties->weights = merging.weights;
    ties->density = merging.density;
    return tm_formula_tensor(&ties->base, &arithmetic, merging.inputs, merging.count);
}
