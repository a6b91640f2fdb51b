#include "format/numbers/convert.h"
#include "unit.h"

#include <math.h>
#include <string.h>

static const TmTypeId small_floats[] = {TM_BF16,        TM_F16,         TM_F8_E4M3, TM_F8_E5M2,
                                        TM_F8_E4M3FNUZ, TM_F8_E5M2FNUZ, TM_F8_E8M0, TM_F4};

START_TEST(every_pattern_narrows_back_to_itself)
{
    const TmDtype *type = &tm_dtypes[small_floats[_i]];
    static uint16_t stored[65536];
    static uint16_t again[65536];
    static uint32_t wide[65536 * 4];
    for (size_t i = 0; i < G_N_ELEMENTS(stored); i++)
        stored[i] = (uint16_t)i;
    size_t count = sizeof stored * 8 / type->bits;
    tm_widen(type, stored, wide, count);
    ck_assert(tm_narrows_exactly(type, wide, count));
    ck_assert_uint_eq(tm_convert(TM_TYPE(F32), wide, type, again, count), 0);
    ck_assert_mem_eq(stored, again, sizeof stored);
}
END_TEST

static const struct {
    double value;
    TmTypeId type;
    uint32_t bits;
    unsigned overflows;
} roundings[] = {
    {1.0 + 0x1p-8, TM_BF16, 0x3F80, 0},           /* a tie goes to even */
    {1.0 + 0x3p-8, TM_BF16, 0x3F82, 0},           /* in both directions */
    {1.0 + 0x1p-8 + 0x1p-40, TM_BF16, 0x3F81, 0}, /* which a stop at float32 would take for a tie */
    {65519.9, TM_F16, 0x7BFF, 0},
    {65520, TM_F16, 0x7C00, 1},
    {-INFINITY, TM_F16, 0xFC00, 0},
    {0x1p-25, TM_F16, 0x0000, 0},
    {0x1.01p-25, TM_F16, 0x0001, 0},
    {1e39, TM_F32, 0x7F800000, 1},
    {464, TM_F8_E4M3, 0x7E, 0},
    {465, TM_F8_E4M3, 0x7F, 1},
    {-0.0, TM_F8_E4M3FNUZ, 0x00, 0},
    {-1, TM_F8_E8M0, 0xFF, 1},
    {100, TM_F4, 0x7, 1},
};

START_TEST(rounds_to_nearest_even)
{
    uint32_t bits = 0;
    uint64_t overflows =
        tm_convert(TM_TYPE(F64), &roundings[_i].value, &tm_dtypes[roundings[_i].type], &bits, 1);
    ck_assert_uint_eq(bits, roundings[_i].bits);
    ck_assert_uint_eq(overflows, roundings[_i].overflows);
}
END_TEST

START_TEST(a_nan_with_a_low_payload_stays_a_nan)
{
    const uint32_t nan = 0x7F800001;
    uint16_t narrow = 0;
    tm_convert(TM_TYPE(F32), &nan, TM_TYPE(BF16), &narrow, 1);
    ck_assert_uint_eq(narrow, 0x7FC0);
    tm_convert(TM_TYPE(F32), &nan, TM_TYPE(F16), &narrow, 1);
    ck_assert_uint_eq(narrow, 0x7E00);
    ck_assert(!tm_narrows_exactly(TM_TYPE(BF16), &nan, 1));
}
END_TEST

START_TEST(complex_numbers_swap_by_halves)
{
    char data[] = "abcdefgh";
    tm_swap_bytes(TM_TYPE(C64), data, 1);
    ck_assert_str_eq(data, "dcbahgfe");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_pattern_narrows_back_to_itself, 0, G_N_ELEMENTS(small_floats));
    tcase_add_loop_test(tests, rounds_to_nearest_even, 0, G_N_ELEMENTS(roundings));
    tcase_add_test(tests, a_nan_with_a_low_payload_stays_a_nan);
    tcase_add_test(tests, complex_numbers_swap_by_halves);
}
