#include "format/numbers/convert.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

#include "format/numbers/halves.h"

_Static_assert(G_BYTE_ORDER == G_LITTLE_ENDIAN, "payloads are read as the host's own numbers");

#define F32_INFINITY 0x7F800000U
#define F32_NAN 0x7FC00000U
#define F64_INFINITY (UINT64_C(0x7FF) << 52)
#define F64_MANTISSA ((UINT64_C(1) << 52) - 1)
#define F64_SIGN (UINT64_C(1) << 63)

/* Even, so that every batch of F4 starts on a byte. */
enum { BATCH = 1024 };

typedef uint64_t __attribute__((aligned(1), may_alias)) Loose64;

typedef union {
    uint32_t bits;
    float value;
} Single;

typedef union {
    uint64_t bits;
    double value;
} Double;

/* The float32 bits of one pattern of a small float type. */
static uint32_t widen_one(const TmDtype *type, uint32_t code)
{
    if (type->style == TM_FLOAT_EXPONENT)
        return code == 0xFF ? F32_NAN : (Single){.value = ldexpf(1, (int)code - type->bias)}.bits;

    uint32_t ones = (1U << (type->bits - 1)) - 1;
    uint32_t sign = code >> (type->bits - 1) << 31;
    uint32_t exponent = (code & ones) >> type->mantissa;
    uint32_t fraction = code & ((1U << type->mantissa) - 1);
    if (type->style == TM_FLOAT_IEEE && exponent == ones >> type->mantissa)
        return sign | F32_INFINITY | fraction << (23 - type->mantissa);
    if ((type->style == TM_FLOAT_FN && (code & ones) == ones) ||
        (type->style == TM_FLOAT_FNUZ && code == ones + 1))
        return sign | F32_NAN;

    uint32_t digits = exponent ? fraction | 1U << type->mantissa : fraction;
    int scale = (int)MAX(exponent, 1) - type->bias - (int)type->mantissa;
    return sign | (Single){.value = ldexpf((float)digits, scale)}.bits;
}

static uint32_t byte_tables[TM_UNKNOWN][256];

static void fill_byte_tables(void)
{
    for (const TmDtype *type = tm_dtypes; type < tm_dtypes + TM_UNKNOWN; type++)
        if (type->kind == TM_KIND_FLOAT && type->bits <= 8)
            for (uint32_t code = 0; code < 1U << type->bits; code++)
                byte_tables[type->id][code] = widen_one(type, code);
}

void tm_widen(const TmDtype *type, const void *restrict in, void *restrict out, size_t count)
{
    static pthread_once_t bytes_once = PTHREAD_ONCE_INIT;
    const uint8_t *bytes = in;
    TmLoose32 *wide = out;

    if (type->bits == 16) {
        tm_widen_halves(type, in, out, count);
    } else {
        pthread_once(&bytes_once, fill_byte_tables);
        const uint32_t *table = byte_tables[type->id];
        if (type->bits == 8)
            for (size_t i = 0; i < count; i++)
                wide[i] = table[bytes[i]];
        else
            for (size_t i = 0; i < count; i++)
                wide[i] = table[bytes[i / 2] >> (i % 2 * 4) & 0xF];
    }
}

const TmLooseFloat *tm_as_singles(const TmDtype *type, const void *in, float *room, size_t count)
{
    if (type->id == TM_F32)
        return in;
    tm_widen(type, in, room, count);
    return room;
}

/* The processor's own conversion would set the quiet bit of a NaN. */
static uint64_t single_to_double(uint32_t bits)
{
    if ((bits & ~(1U << 31)) > F32_INFINITY)
        return (uint64_t)(bits >> 31) << 63 | F64_INFINITY | (uint64_t)(bits & 0x7FFFFF) << 29;
    return (Double){.value = (Single){.bits = bits}.value}.bits;
}

/* At most BATCH floats of any type, as the bits of doubles. */
static void load_floats(const TmDtype *type, const void *in, Loose64 *out, size_t count)
{
    if (type->id == TM_F64) {
        memcpy(out, in, count * sizeof(double));
        return;
    }
    uint32_t widened[BATCH];
    const TmLoose32 *singles = in;
    if (type->id != TM_F32) {
        tm_widen(type, in, widened, count);
        singles = widened;
    }
    for (size_t i = 0; i < count; i++)
        out[i] = single_to_double(singles[i]);
}

/* Rounds a finite magnitude to the type's grid, as if its exponent had no upper end. */
static uint64_t round_magnitude(const TmDtype *type, uint64_t magnitude)
{
    int exponent = (int)(magnitude >> 52) - 1023 + type->bias;
    uint64_t digits = (magnitude & F64_MANTISSA) | UINT64_C(1) << 52;
    if (type->style == TM_FLOAT_EXPONENT)
        return (uint64_t)MAX(exponent + (int)(digits >> 51 & 1), 0);

    int shift = 52 - (int)type->mantissa + MAX(1 - exponent, 0);
    if (shift > 54)
        return 0;
    uint64_t rounded = (digits + (UINT64_C(1) << (shift - 1)) - 1 + (digits >> shift & 1)) >> shift;
    return rounded + ((uint64_t)MAX(exponent - 1, 0) << type->mantissa);
}

static uint32_t encode_one(const TmDtype *type, uint64_t bits, uint64_t *overflows)
{
    uint64_t magnitude = bits & ~F64_SIGN;
    bool finite = magnitude < F64_INFINITY;
    bool nan = magnitude > F64_INFINITY;
    uint32_t ones = (1U << (type->bits - 1)) - 1;
    uint32_t sign = (uint32_t)(bits >> 63) << (type->bits - 1);
    uint64_t code = finite ? round_magnitude(type, magnitude) : UINT64_MAX;

    switch (type->style) {
    case TM_FLOAT_IEEE: {
        uint32_t infinity = ones >> type->mantissa << type->mantissa;
        if (nan) {
            uint32_t payload = (uint32_t)((bits & F64_MANTISSA) >> (52 - type->mantissa));
            return sign | infinity | (payload ? payload : 1U << (type->mantissa - 1));
        }
        *overflows += finite && code >= infinity;
        return sign | (uint32_t)MIN(code, infinity);
    }
    case TM_FLOAT_FN:
        *overflows += !nan && code >= ones;
        return sign | (uint32_t)MIN(code, ones);
    case TM_FLOAT_FNUZ:
        *overflows += !nan && code > ones;
        if (code > ones)
            return ones + 1;
        return code ? sign | (uint32_t)code : 0;
    case TM_FLOAT_FINITE:
        *overflows += code > ones;
        return sign | (uint32_t)MIN(code, ones);
    case TM_FLOAT_EXPONENT:
        break;
    }
    bool fits = !sign && magnitude && code < 0xFF;
    *overflows += !nan && !fits;
    return fits ? (uint32_t)code : 0xFF;
}

static uint64_t store_floats(const TmDtype *type, const uint64_t *in, void *out, size_t count)
{
    if (type->id == TM_F64) {
        memcpy(out, in, count * sizeof(double));
        return 0;
    }
    uint64_t overflows = 0;
    uint8_t *bytes = out;
    for (size_t i = 0; i < count; i++) {
        uint32_t code = encode_one(type, in[i], &overflows);
        if (type->bits == 32)
            ((TmLoose32 *)out)[i] = code;
        else if (type->bits == 16)
            ((TmLoose16 *)out)[i] = (uint16_t)code;
        else if (type->bits == 8)
            bytes[i] = (uint8_t)code;
        else
            bytes[i / 2] = (uint8_t)(i % 2 ? bytes[i / 2] | code << 4 : code);
    }
    return overflows;
}

uint64_t tm_convert(const TmDtype *from, const void *in, const TmDtype *to, void *out, size_t count)
{
    if (from->bits <= 16 && to->id == TM_F32) {
        tm_widen(from, in, out, count);
        return 0;
    }
    uint64_t overflows = 0;
    for (size_t done = 0; done < count; done += BATCH) {
        uint64_t values[BATCH];
        float singles[BATCH];
        size_t batch = MIN(count - done, BATCH);
        const char *stored = (const char *)in + done * from->bits / 8;
        char *given = (char *)out + done * to->bits / 8;
        if (from->bits <= 32 && to->bits == 16) {
            overflows += tm_narrow_halves(to, tm_as_singles(from, stored, singles, batch), given, batch);
        } else {
            load_floats(from, stored, values, batch);
            overflows += store_floats(to, values, given, batch);
        }
    }
    return overflows;
}

bool tm_narrows_exactly(const TmDtype *type, const void *in, size_t count)
{
    for (size_t done = 0; done < count; done += BATCH) {
        uint16_t narrow[BATCH];
        uint32_t again[BATCH];
        size_t batch = MIN(count - done, BATCH);
        const char *singles = (const char *)in + done * sizeof(float);
        tm_convert(TM_TYPE(F32), singles, type, narrow, batch);
        tm_widen(type, narrow, again, batch);
        if (memcmp(singles, again, batch * sizeof(float)) != 0)
            return false;
    }
    return true;
}

static double decode_integer(const TmDtype *type, const uint8_t *at)
{
    uint64_t value = 0;
    memcpy(&value, at, type->bits / 8);
    if (type->kind == TM_KIND_BOOL)
        return value != 0;
    if (type->kind == TM_KIND_UINT)
        return (double)value;
    uint64_t sign = UINT64_C(1) << (type->bits - 1);
    return (double)(int64_t)((value ^ sign) - sign);
}

void tm_decode(const TmDtype *type, const void *in, double *out, size_t count)
{
    if (type->kind == TM_KIND_COMPLEX)
        tm_convert(TM_TYPE(F32), in, TM_TYPE(F64), out, count * 2);
    else if (type->kind == TM_KIND_FLOAT)
        tm_convert(type, in, TM_TYPE(F64), out, count);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = decode_integer(type, (const uint8_t *)in + i * (type->bits / 8));
}

void tm_swap_bytes(const TmDtype *type, void *data, size_t count)
{
    unsigned parts = type->kind == TM_KIND_COMPLEX ? 2 : 1;
    unsigned bits = type->bits / parts;
    count *= parts;
    if (bits == 16)
        for (TmLoose16 *at = data; count--; at++)
            *at = GUINT16_SWAP_LE_BE(*at);
    else if (bits == 32)
        for (TmLoose32 *at = data; count--; at++)
            *at = GUINT32_SWAP_LE_BE(*at);
    else if (bits == 64)
        for (Loose64 *at = data; count--; at++)
            *at = GUINT64_SWAP_LE_BE(*at);
}
