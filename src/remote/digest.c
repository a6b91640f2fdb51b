#include "remote/digest.h"

#include "format/numbers/vector.h"

#include <math.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

enum { ROUNDS = 64, WORDS = 8 };

static uint32_t first_state[WORDS];
static uint32_t constants[ROUNDS];
static bool has_instructions;

static uint32_t fraction_of(double root)
{
    return (uint32_t)ldexp(root - floor(root), 32);
}

/* The standard defines both by the roots of the first primes. */
__attribute__((constructor)) static void prepare(void)
{
    unsigned unused = 0;
    unsigned features = 0;
    has_instructions = __get_cpuid_count(7, 0, &unused, &features, &unused, &unused) && (features & bit_SHA);
    for (unsigned number = 2, count = 0; count < ROUNDS; number++) {
        unsigned divisor = 2;
        while (number % divisor)
            divisor++;
        if (divisor == number && count < WORDS)
            first_state[count] = fraction_of(sqrt(number));
        if (divisor == number)
            constants[count++] = fraction_of(cbrt(number));
    }
}

/* The instructions want the words A to H as ABEF and CDGH, and do two rounds at a time. */
__attribute__((target("sha,sse4.1"))) static void compress(uint32_t *state, const uint8_t *bytes,
                                                           size_t blocks)
{
    const __m128i big_endian = _mm_set_epi64x(0x0c0d0e0f08090a0b, 0x0405060700010203);
    const int *words = (const int *)state;
    __m128i abef = _mm_set_epi32(words[0], words[1], words[4], words[5]);
    __m128i cdgh = _mm_set_epi32(words[2], words[3], words[6], words[7]);
    for (; blocks; blocks--, bytes += TM_DIGEST_BLOCK) {
        __m128i before[] = {abef, cdgh};
        __m128i w[4];
#pragma GCC unroll 16
        for (size_t i = 0; i < ROUNDS / 4; i++) {
            if (i < 4) {
                w[i] = _mm_shuffle_epi8(_mm_loadu_si128((const __m128i_u *)bytes + i), big_endian);
            } else {
                __m128i partial = _mm_add_epi32(_mm_sha256msg1_epu32(w[i % 4], w[(i + 1) % 4]),
                                                _mm_alignr_epi8(w[(i + 3) % 4], w[(i + 2) % 4], 4));
                w[i % 4] = _mm_sha256msg2_epu32(partial, w[(i + 3) % 4]);
            }
            __m128i keyed = _mm_add_epi32(w[i % 4], _mm_loadu_si128((const __m128i_u *)constants + i));
            cdgh = _mm_sha256rnds2_epu32(cdgh, abef, keyed);
            abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_srli_si128(keyed, 8));
        }
        abef = _mm_add_epi32(abef, before[0]);
        cdgh = _mm_add_epi32(cdgh, before[1]);
    }
    _mm_storeu_si128((__m128i_u *)state, _mm_shuffle_epi32(_mm_unpackhi_epi64(cdgh, abef), 0x1b));
    _mm_storeu_si128((__m128i_u *)state + 1, _mm_shuffle_epi32(_mm_unpacklo_epi64(cdgh, abef), 0x1b));
}

static bool add_quickly(TmDigest *digest, const uint8_t *bytes, size_t size)
{
    if (!has_instructions || !tm_has_vectors())
        return false;
    if (digest->size == 0)
        memcpy(digest->state, first_state, sizeof first_state);
    for (size_t held = digest->size % TM_DIGEST_BLOCK; size; held = 0) {
        size_t blocks = held ? 0 : size / TM_DIGEST_BLOCK;
        size_t count = blocks ? blocks * TM_DIGEST_BLOCK : MIN(size, TM_DIGEST_BLOCK - held);
        if (!blocks)
            memcpy(digest->rest + held, bytes, count);
        compress(digest->state, blocks ? bytes : digest->rest, (held + count) / TM_DIGEST_BLOCK);
        bytes += count;
        size -= count;
    }
    return true;
}
#else
#define add_quickly(...) false
#endif

void tm_digest_add(TmDigest *digest, const void *bytes, size_t size)
{
    if (!add_quickly(digest, bytes, size)) {
        digest->portable = digest->portable ? digest->portable : g_checksum_new(G_CHECKSUM_SHA256);
        g_checksum_update(digest->portable, bytes, (gssize)size);
    }
    digest->size += size;
}

char *tm_digest_finish(TmDigest *digest)
{
    static const uint8_t padding[TM_DIGEST_BLOCK] = {0x80};
    uint64_t bits = GUINT64_TO_BE(digest->size * 8);
    tm_digest_add(digest, padding, 0);
    if (digest->portable)
        return g_strdup(g_checksum_get_string(digest->portable));
    tm_digest_add(digest, padding, TM_DIGEST_BLOCK - (digest->size + sizeof bits) % TM_DIGEST_BLOCK);
    tm_digest_add(digest, &bits, sizeof bits);
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(digest->state); i++)
        g_string_append_printf(text, "%08x", digest->state[i]);
    return g_string_free(text, FALSE);
}

void tm_digest_clear(TmDigest *digest)
{
    g_clear_pointer(&digest->portable, g_checksum_free);
}
