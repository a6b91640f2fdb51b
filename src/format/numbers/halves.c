/* Choices are made by masks, which compilers vectorise where they would not a branch around arithmetic. */
#include "format/numbers/halves.h"

#include "format/numbers/vector.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum {
    MAGNITUDE = 0x7FFFFFFF,
    INFINITE = 0x7F800000,
    REBIAS = 0x38000000,       /* the exponents' biases differ by this */
    LEAST_NORMAL = 0x38800000, /* of F16, as float32 */
    F16_OVERFLOW = 0x477FF000,
    BF16_OVERFLOW = 0x7F7F8000,
};

TM_INLINE uint32_t choose(bool condition, uint32_t yes, uint32_t no)
{
    return (yes & -(uint32_t)condition) | (no & ((uint32_t)condition - 1));
}

TM_VECTORISED(widen_bfloats, (const TmLoose16 *restrict in, TmLoose32 *restrict out, size_t count),
              (in, out, count))
{
    for (size_t i = 0; i < count; i++)
        out[i] = (uint32_t)in[i] << 16;
}

TM_VECTORISED(narrow_bfloats,
              (const TmLoose32 *restrict in, TmLoose16 *restrict out, size_t count, uint32_t *overflows),
              (in, out, count, overflows))
{
    uint32_t found = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = in[i];
        int32_t magnitude = (int32_t)(bits & MAGNITUDE);
        uint32_t nan = bits | choose(bits & 0x7F0000, 0, 0x400000);
        out[i] = (uint16_t)(choose(magnitude > INFINITE, nan, bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
        found += (magnitude >= BF16_OVERFLOW) & (magnitude < INFINITE);
    }
    *overflows = found;
}

static void widen_portably(const TmLoose16 *restrict in, TmLoose32 *restrict out, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int32_t magnitude = in[i] & 0x7FFF;
        uint32_t normal = ((uint32_t)magnitude << 13) + choose(magnitude < 0x7C00, REBIAS, 2 * REBIAS);
        out[i] = (in[i] & 0x8000U) << 16 |
                 choose(magnitude < 0x400, tm_bits_of((float)magnitude * 0x1p-24F), normal);
    }
}

static uint32_t narrow_portably(const TmLoose32 *restrict in, TmLoose16 *restrict out, size_t count)
{
    uint32_t overflows = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = in[i] & MAGNITUDE;
        int32_t magnitude = (int32_t)bits;
        /* The last place of a half is that of F16's subnormals, so adding one rounds to them. */
        uint32_t tiny = tm_bits_of(tm_float_of(bits) + 0.5F) - tm_bits_of(0.5F);
        uint32_t normal = (bits - REBIAS + 0xFFF + (bits >> 13 & 1)) >> 13;
        uint32_t payload = bits >> 13 & 0x3FF;
        uint32_t special = 0x7C00 | choose(magnitude > INFINITE, choose(payload, payload, 0x200), 0);
        out[i] =
            (uint16_t)((in[i] >> 16 & 0x8000) | choose(magnitude < LEAST_NORMAL, tiny,
                                                       choose(magnitude < F16_OVERFLOW, normal, special)));
        overflows += (magnitude >= F16_OVERFLOW) & (magnitude < INFINITE);
    }
    return overflows;
}

#ifdef __x86_64__
/* F16C quietens a NaN and counts no overflows. So these two stop at eight values that have either, and return
 * how many they have done. */
static TM_AVX2 size_t widen_quickly(const TmLoose16 *in, TmLoose32 *out, size_t count)
{
    size_t done = 0;
    for (; done + 8 <= count; done += 8) {
        __m256 singles = _mm256_cvtph_ps(_mm_loadu_si128((const void *)(in + done)));
        if (_mm256_movemask_ps(_mm256_cmp_ps(singles, singles, _CMP_UNORD_Q)))
            break;
        _mm256_storeu_si256((void *)(out + done), _mm256_castps_si256(singles));
    }
    return done;
}

static TM_AVX2 size_t narrow_quickly(const TmLoose32 *in, TmLoose16 *out, size_t count)
{
    size_t done = 0;
    for (; done + 8 <= count; done += 8) {
        __m256i bits = _mm256_loadu_si256((const void *)(in + done));
        __m256i magnitudes = _mm256_and_si256(bits, _mm256_set1_epi32(MAGNITUDE));
        if (_mm256_movemask_epi8(_mm256_cmpgt_epi32(magnitudes, _mm256_set1_epi32(F16_OVERFLOW - 1))))
            break;
        _mm_storeu_si128((void *)(out + done),
                         _mm256_cvtps_ph(_mm256_castsi256_ps(bits), _MM_FROUND_TO_NEAREST_INT));
    }
    return done;
}
#else
#define widen_quickly(...) 0
#define narrow_quickly(...) 0
#endif

void tm_widen_halves(const TmDtype *type, const void *in, void *out, size_t count)
{
    if (type->id == TM_BF16) {
        widen_bfloats(in, out, count);
        return;
    }
    size_t done = tm_has_vectors() ? widen_quickly(in, out, count) : 0;
    widen_portably((const TmLoose16 *)in + done, (TmLoose32 *)out + done, count - done);
}

uint32_t tm_narrow_halves(const TmDtype *type, const void *in, void *out, size_t count)
{
    uint32_t overflows = 0;
    if (type->id == TM_BF16) {
        narrow_bfloats(in, out, count, &overflows);
        return overflows;
    }
    size_t done = tm_has_vectors() ? narrow_quickly(in, out, count) : 0;
    return narrow_portably((const TmLoose32 *)in + done, (TmLoose16 *)out + done, count - done);
}
