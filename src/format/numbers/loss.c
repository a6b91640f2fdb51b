#include "format/numbers/loss.h"

#include "format/numbers/convert.h"

#include <math.h>
#include <string.h>

enum { BATCH = 1024, MAGNITUDE = 0x7FFFFFFF, INFINITE = 0x7F800000 };

TM_INLINE int32_t magnitude_of(float value)
{
    int32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits & MAGNITUDE;
}

/* Magnitudes are compared by their bits, so that compilers vectorise it. */
TM_VECTORISED(compare_singles,
              (TmLoss * loss, const TmLooseFloat *before, const TmLooseFloat *after, size_t count),
              (loss, before, after, count))
{
    int32_t worst = magnitude_of(loss->worst);
    uint32_t zeroed = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t result = magnitude_of(after[i]);
        int32_t error = magnitude_of((after[i] - before[i]) / before[i]);
        error &= -((result > 0) & (result < INFINITE) & (error < INFINITE));
        worst = MAX(worst, error);
        zeroed += (result == 0) & (magnitude_of(before[i]) > 0);
    }
    memcpy(&loss->worst, &worst, sizeof worst);
    loss->zeroed += zeroed;
}

static void compare_doubles(TmLoss *loss, const char *before, const TmLooseFloat *after, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        double value = 0;
        memcpy(&value, before + i * sizeof value, sizeof value);
        if (after[i] == 0)
            loss->zeroed += value != 0;
        else if (isfinite(after[i]))
            loss->worst = fmaxf(loss->worst, (float)fabs((after[i] - value) / value));
    }
}

void tm_convert_measuring(TmLoss *loss, const TmDtype *from, const void *in, const TmDtype *to, void *out,
                          size_t count)
{
    for (size_t done = 0; done < count; done += BATCH) {
        float before[BATCH];
        float after[BATCH];
        size_t batch = MIN(count - done, BATCH);
        const char *stored = (const char *)in + done * from->bits / 8;
        char *given = (char *)out + done * to->bits / 8;
        if (from->id == TM_F64) {
            loss->overflows += tm_convert(from, stored, to, given, batch);
            compare_doubles(loss, stored, tm_as_singles(to, given, after, batch), batch);
        } else {
            const TmLooseFloat *singles = tm_as_singles(from, stored, before, batch);
            loss->overflows += tm_convert(TM_TYPE(F32), singles, to, given, batch);
            compare_singles(loss, singles, tm_as_singles(to, given, after, batch), batch);
        }
    }
}
