/* Each product is taken from left to right, which gives ggml's very bits. */
#include "format/gguf/blocks.h"

typedef uint8_t Codes[TM_MAX_BLOCK];

TM_INLINE float half_at(const uint8_t *at)
{
    uint32_t magnitude = (uint32_t)(at[0] | (at[1] & 0x7F) << 8);
    float value = magnitude < 0x400
                      ? (float)magnitude * 0x1p-24F
                      : tm_float_of((magnitude << 13) + (magnitude < 0x7C00 ? 0x38000000 : 0x70000000));
    return at[1] & 0x80 ? -value : value;
}

/* Adds `count` fields of `width` bits to `codes`, shifted up by `shift`. A `run` of bytes gives the lowest
 * field of each, then the next field of each, and so on. */
TM_INLINE void unpack(uint8_t *restrict codes, size_t count, unsigned shift, const uint8_t *restrict bytes,
                      unsigned width, size_t run)
{
    size_t fields = 8 / width;
    for (size_t group = 0; group < count / run / fields; group++)
#pragma GCC unroll 8
        for (size_t field = 0; field < fields; field++)
#pragma GCC unroll 1
            for (size_t i = 0; i < run; i++) {
                uint8_t *code = &codes[(group * fields + field) * run + i];
                *code = (uint8_t)((shift ? *code : 0) |
                                  (bytes[group * run + i] >> (field * width) & ((1U << width) - 1)) << shift);
            }
}

TM_INLINE void scale(TmLooseFloat *restrict out, const uint8_t *restrict codes, size_t count, float factor,
                     int zero)
{
#pragma GCC unroll 1
    for (size_t i = 0; i < count; i++)
        out[i] = factor * (float)(codes[i] - zero);
}

TM_INLINE void scale_and_add(TmLooseFloat *restrict out, const uint8_t *restrict codes, size_t count,
                             float factor, float base)
{
#pragma GCC unroll 1
    for (size_t i = 0; i < count; i++)
        out[i] = factor * (float)codes[i] + base;
}

TM_INLINE void look_up(TmLooseFloat *restrict out, const uint8_t *restrict codes, size_t count, float factor,
                       const float *restrict levels)
{
    for (size_t i = 0; i < count; i++)
        out[i] = factor * levels[codes[i]];
}

static const float nonlinear[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
static const float doubled_fp4[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* Defines a type by what one block `b` gives. `q` is room for its codes. */
#define BLOCKS(type, elements, bytes) \
    TM_INLINE void one_##type(const uint8_t *restrict b, TmLooseFloat *restrict out, uint8_t *restrict q); \
    TM_VECTORISED(decode_##type, (const uint8_t *blocks, TmLooseFloat *out, size_t count), \
                  (blocks, out, count)) \
    { \
        Codes q; \
        for (size_t i = 0; i < count; i++) \
            one_##type(blocks + i * (bytes), out + i * (elements), q); \
    } \
    static const TmGgufType type = {NULL, #type, elements, bytes, decode_##type}; \
    TM_INLINE void one_##type(const uint8_t *restrict b, TmLooseFloat *restrict out, \
                              G_GNUC_UNUSED uint8_t *restrict q)

BLOCKS(Q4_0, 32, 18)
{
    unpack(q, 32, 0, b + 2, 4, 16);
    scale(out, q, 32, half_at(b), 8);
}

BLOCKS(Q4_1, 32, 20)
{
    unpack(q, 32, 0, b + 4, 4, 16);
    scale_and_add(out, q, 32, half_at(b), half_at(b + 2));
}

BLOCKS(Q5_0, 32, 22)
{
    unpack(q, 32, 0, b + 6, 4, 16);
    unpack(q, 32, 4, b + 2, 1, 1);
    scale(out, q, 32, half_at(b), 16);
}

BLOCKS(Q5_1, 32, 24)
{
    unpack(q, 32, 0, b + 8, 4, 16);
    unpack(q, 32, 4, b + 4, 1, 1);
    scale_and_add(out, q, 32, half_at(b), half_at(b + 2));
}

BLOCKS(Q8_0, 32, 34)
{
    float d = half_at(b);
    for (size_t i = 0; i < 32; i++)
        out[i] = d * (float)(int8_t)b[2 + i];
}

BLOCKS(Q2_K, 256, 84)
{
    unpack(q, 256, 0, b + 16, 2, 32);
    for (size_t j = 0; j < 16; j++)
        scale_and_add(out + 16 * j, q + 16 * j, 16, half_at(b + 80) * (float)(b[j] & 15),
                      -(half_at(b + 82) * (float)(b[j] >> 4)));
}

BLOCKS(Q3_K, 256, 110)
{
    uint8_t scales[16];
    unpack(scales, 16, 0, b + 96, 4, 8);
    unpack(scales, 16, 4, b + 104, 2, 4);
    unpack(q, 256, 0, b + 32, 2, 32);
    unpack(q, 256, 2, b, 1, 32);
    for (size_t j = 0; j < 16; j++)
        scale(out + 16 * j, q + 16 * j, 16, half_at(b + 108) * (float)(scales[j] - 32), 4);
}

/* Q4_K and Q5_K start alike: two factors, then a scale and a minimum of 6 bits for each 32 codes. */
TM_INLINE void scale_eighths(const uint8_t *restrict b, TmLooseFloat *restrict out, const uint8_t *restrict q)
{
    const uint8_t *six = b + 4;
    for (size_t j = 0; j < 8; j++) {
        int s = j < 4 ? six[j] & 63 : (six[j + 4] & 15) | six[j - 4] >> 6 << 4;
        int t = j < 4 ? six[j + 4] & 63 : six[j + 4] >> 4 | six[j] >> 6 << 4;
        scale_and_add(out + 32 * j, q + 32 * j, 32, half_at(b) * (float)s, -(half_at(b + 2) * (float)t));
    }
}

BLOCKS(Q4_K, 256, 144)
{
    unpack(q, 256, 0, b + 16, 4, 32);
    scale_eighths(b, out, q);
}

BLOCKS(Q5_K, 256, 176)
{
    unpack(q, 256, 0, b + 48, 4, 32);
    unpack(q, 256, 4, b + 16, 1, 32);
    scale_eighths(b, out, q);
}

BLOCKS(Q6_K, 256, 210)
{
    unpack(q, 256, 0, b, 4, 64);
    unpack(q, 256, 4, b + 128, 2, 32);
    for (size_t j = 0; j < 16; j++)
        scale(out + 16 * j, q + 16 * j, 16, half_at(b + 208) * (float)(int8_t)b[192 + j], 32);
}

BLOCKS(IQ4_NL, 32, 18)
{
    unpack(q, 32, 0, b + 2, 4, 16);
    look_up(out, q, 32, half_at(b), nonlinear);
}

BLOCKS(IQ4_XS, 256, 136)
{
    uint8_t scales[8];
    unpack(scales, 8, 0, b + 4, 4, 1);
    unpack(scales, 8, 4, b + 2, 2, 1);
    unpack(q, 256, 0, b + 8, 4, 16);
    for (size_t j = 0; j < 8; j++)
        look_up(out + 32 * j, q + 32 * j, 32, half_at(b) * (float)(scales[j] - 32), nonlinear);
}

/* Each byte is a fraction, whose first digits in base 3 are the codes. */
TM_INLINE void unpack_trits(uint8_t *restrict codes, const uint8_t *restrict bytes, size_t run, size_t digits)
{
    for (size_t digit = 0, power = 1; digit < digits; digit++, power *= 3)
        for (size_t i = 0; i < run; i++)
            codes[digit * run + i] = (uint8_t)((uint8_t)(bytes[i] * power) * 3 >> 8);
}

BLOCKS(TQ1_0, 256, 54)
{
    unpack_trits(q, b, 32, 5);
    unpack_trits(q + 160, b + 32, 16, 5);
    unpack_trits(q + 240, b + 48, 4, 4);
    scale(out, q, 256, half_at(b + 52), 1);
}

BLOCKS(TQ2_0, 256, 66)
{
    unpack(q, 256, 0, b, 2, 32);
    scale(out, q, 256, half_at(b + 64), 1);
}

BLOCKS(MXFP4, 32, 17)
{
    unpack(q, 32, 0, b + 1, 4, 16);
    look_up(out, q, 32, tm_float_of(b[0] < 2 ? 0x200000U << b[0] : (b[0] - 1U) << 23), doubled_fp4);
}

BLOCKS(NVFP4, 64, 36)
{
    unpack(q, 64, 0, b + 4, 4, 8);
    for (size_t j = 0; j < 4; j++) {
        /* Half of an E4M3 without its sign, in which 0x7F alone is not a number and counts as 0. */
        uint32_t code = b[j] == 0x7F ? 0 : b[j] & 0x7FU;
        look_up(out + 16 * j, q + 16 * j, 16,
                code < 8 ? (float)code * 0x1p-10F : tm_float_of((code << 20) + (119U << 23)), doubled_fp4);
    }
}

BLOCKS(Q1_0, 128, 18)
{
    unpack(q, 128, 0, b + 2, 1, 1);
    look_up(out, q, 128, half_at(b), (const float[]){-1, 1});
}

#define PLAIN(id) &(const TmGgufType){.plain = TM_TYPE(id)}
#define OPAQUE(name, elements, bytes) &(const TmGgufType){NULL, name, elements, bytes, NULL}

// clang-format off
static const TmGgufType *const types[] = {
    [0] = PLAIN(F32),  [1] = PLAIN(F16),  [24] = PLAIN(I8),  [25] = PLAIN(I16),
    [26] = PLAIN(I32), [27] = PLAIN(I64), [28] = PLAIN(F64), [30] = PLAIN(BF16),

    [2] = &Q4_0,    [3] = &Q4_1,    [6] = &Q5_0,   [7] = &Q5_1,   [8] = &Q8_0,   [10] = &Q2_K,
    [11] = &Q3_K,   [12] = &Q4_K,   [13] = &Q5_K,  [14] = &Q6_K,  [20] = &IQ4_NL, [23] = &IQ4_XS,
    [34] = &TQ1_0,  [35] = &TQ2_0,  [39] = &MXFP4, [40] = &NVFP4, [41] = &Q1_0,

    [9] = OPAQUE("Q8_1", 32, 36),      [15] = OPAQUE("Q8_K", 256, 292),   [16] = OPAQUE("IQ2_XXS", 256, 66),
    [17] = OPAQUE("IQ2_XS", 256, 74),  [18] = OPAQUE("IQ3_XXS", 256, 98), [19] = OPAQUE("IQ1_S", 256, 50),
    [21] = OPAQUE("IQ3_S", 256, 110),  [22] = OPAQUE("IQ2_S", 256, 82),   [29] = OPAQUE("IQ1_M", 256, 56),
};
// clang-format on

const TmGgufType *tm_gguf_type(uint64_t id)
{
    return id < G_N_ELEMENTS(types) ? types[id] : NULL;
}
