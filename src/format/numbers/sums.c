#include "format/numbers/sums.h"

#include <math.h>

/* Each lane has a sum of its own, which lets a vector hold several without changing any. */
enum { LANES = 16, PAIR_LANES = 8 };

TM_VECTORISED(find_top,
              (const TmLoose32 *words, size_t count, uint32_t mask, uint32_t step, uint32_t *carries),
              (words, count, mask, step, carries))
{
    uint32_t found = 0;
    for (size_t i = 0; i < count; i++)
        found |= (words[i] & mask) + step;
    *carries = found & ~mask;
}

/* Adding one to an exponent of all ones carries into the sign's place. */
bool tm_surely_finite(const TmDtype *type, const void *in, size_t count)
{
    if (type->kind != TM_KIND_FLOAT || type->style != TM_FLOAT_IEEE || type->bits > 32 ||
        count * type->bits % 32)
        return false;
    uint32_t each = (uint32_t)(UINT32_MAX / ((UINT64_C(1) << type->bits) - 1));
    uint32_t step = 1U << type->mantissa;
    uint32_t carries = 0;
    find_top(in, count * type->bits / 32, ((1U << (type->bits - 1)) - step) * each, step * each, &carries);
    return carries == 0;
}

TM_INLINE double total(const double *lanes, size_t count)
{
    double sum = 0;
    for (size_t lane = 0; lane < count; lane++)
        sum += lanes[lane];
    return sum;
}

TM_VECTORISED(sum_up, (const TmLooseFloat *values, size_t count, TmSums *sums), (values, count, sums))
{
    /* As unsigned numbers, floats go from 0 up, and then from -0 down. */
    uint32_t first = UINT32_MAX;
    uint32_t last = 0;
    int32_t highest = INT32_MIN;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = ((const TmLoose32 *)values)[i];
        first = MIN(first, bits);
        last = MAX(last, bits);
        highest = MAX(highest, (int32_t)bits);
    }
    const double shift = values[0];
    double sum[LANES] = {0};
    double squares[LANES] = {0};
    size_t done = 0;
    for (; done + LANES <= count; done += LANES)
#pragma GCC unroll 1
        for (size_t lane = 0; lane < LANES; lane++) {
            double value = values[done + lane] - shift;
            sum[lane] += value;
            squares[lane] += value * value;
        }
    for (; done < count; done++) {
        sum[0] += values[done] - shift;
        squares[0] += (values[done] - shift) * (values[done] - shift);
    }
    *sums = (TmSums){tm_float_of(last >> 31 ? last : first),
                     tm_float_of(highest >= 0 ? (uint32_t)highest : first), total(sum, LANES),
                     total(squares, LANES)};
}

TmSums tm_sums_of(const TmLooseFloat *values, size_t count)
{
    TmSums sums;
    sum_up(values, count, &sums);
    return sums;
}

typedef struct {
    double aa[PAIR_LANES], bb[PAIR_LANES], ab[PAIR_LANES], dd[PAIR_LANES], largest[PAIR_LANES];
} Lanes;

TM_INLINE void add_pair(Lanes *lanes, size_t lane, double a, double b)
{
    double distance = fabs(b - a);
    lanes->aa[lane] += a * a;
    lanes->bb[lane] += b * b;
    lanes->ab[lane] += a * b;
    lanes->dd[lane] += distance * distance;
    lanes->largest[lane] = MAX(lanes->largest[lane], distance);
}

TM_VECTORISED(sum_pairs, (const TmLooseFloat *a, const TmLooseFloat *b, size_t count, TmPairSums *sums),
              (a, b, count, sums))
{
    uint32_t unlike = 0;
    uint32_t unequal = 0;
    for (size_t i = 0; i < count; i++) {
        unlike += ((const TmLoose32 *)a)[i] != ((const TmLoose32 *)b)[i];
        unequal += a[i] != b[i];
    }
    Lanes lanes = {0};
    size_t done = 0;
    for (; done + PAIR_LANES <= count; done += PAIR_LANES)
#pragma GCC unroll 1
        for (size_t lane = 0; lane < PAIR_LANES; lane++)
            add_pair(&lanes, lane, a[done + lane], b[done + lane]);
    for (; done < count; done++)
        add_pair(&lanes, 0, a[done], b[done]);
    *sums = (TmPairSums){total(lanes.aa, PAIR_LANES),
                         total(lanes.bb, PAIR_LANES),
                         total(lanes.ab, PAIR_LANES),
                         total(lanes.dd, PAIR_LANES),
                         0,
                         unlike,
                         unequal};
    for (size_t lane = 0; lane < PAIR_LANES; lane++)
        sums->largest = MAX(sums->largest, lanes.largest[lane]);
}

TmPairSums tm_pair_sums_of(const TmLooseFloat *a, const TmLooseFloat *b, size_t count)
{
    TmPairSums sums;
    sum_pairs(a, b, count, &sums);
    return sums;
}
