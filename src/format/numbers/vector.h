/* Loops that are compiled twice: portably, and on x86-64 for AVX2 and F16C. Both give the same results. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Numbers at any address. */
typedef float __attribute__((aligned(1), may_alias)) TmLooseFloat;
typedef uint16_t __attribute__((aligned(1), may_alias)) TmLoose16;
typedef uint32_t __attribute__((aligned(1), may_alias)) TmLoose32;

/* Whether the processor has those, and TENSORMOUNT_PORTABLE is not set. */
bool tm_has_vectors(void);

#define TM_INLINE static inline __attribute__((always_inline))

TM_INLINE float tm_float_of(uint32_t bits)
{
    return (union {
               uint32_t bits;
               float value;
           }){bits}
        .value;
}

TM_INLINE uint32_t tm_bits_of(float value)
{
    return (union {
               float value;
               uint32_t bits;
           }){value}
        .bits;
}

#ifdef __x86_64__
#define TM_AVX2 __attribute__((target("avx2,f16c")))
#else
#define TM_AVX2
#endif

/* Starts the definition of a static function with no result: TM_VECTORISED(name, (int a, int b), (a, b)) {
 * ... } What it calls must be TM_INLINE to be compiled twice too. */
// NOLINTBEGIN(bugprone-macro-parentheses): the lists bring their own
#define TM_VECTORISED(name, parameters, arguments) \
    TM_INLINE void name##_body parameters; \
    static TM_AVX2 void name##_avx2 parameters \
    { \
        name##_body arguments; \
    } \
    static void name parameters \
    { \
        if (tm_has_vectors()) \
            name##_avx2 arguments; \
        else \
            name##_body arguments; \
    } \
    TM_INLINE void name##_body parameters
// NOLINTEND(bugprone-macro-parentheses)
