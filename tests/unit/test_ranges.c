#include "format/ranges.h"
#include "format/sum.h"
#include "unit.h"

#include <string.h>

enum { SIZE = 200, ROUNDS = 100, STEPS = 60 };

START_TEST(ranges_hold_what_was_added)
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    TmRanges ranges = {0};
    bool want[SIZE + 1] = {0};
    for (int step = 0; step < STEPS; step++) {
        uint64_t start = g_rand_int(random) % SIZE;
        uint64_t end = start + g_rand_int(random) % MIN(SIZE - start + 1, 16);
        bool clips = step % 20 == 19;
        if (clips)
            tm_ranges_clip(&ranges, start);
        else
            ck_assert(tm_ranges_add(&ranges, start, end));
        memset(want + start, !clips, (clips ? SIZE : end) - start);

        bool got[SIZE + 1] = {0};
        for (end = 0; tm_ranges_next(&ranges, &start, &end);) {
            ck_assert(start < end && !want[end] && (start == 0 || !want[start - 1]));
            memset(got + start, true, end - start);
        }
        ck_assert(memcmp(got, want, sizeof got) == 0 && !want[ranges.prefix]);
        start = g_rand_int(random) % SIZE;
        ck_assert_ptr_eq(want + tm_ranges_skip(&ranges, start),
                         memchr(want + start, false, SIZE + 1 - start));
    }
    tm_ranges_clear(&ranges);
}
END_TEST

START_TEST(a_sum_is_that_of_its_pieces)
{
    const char text[] = "any cut gives the same sum";
    uint64_t whole = tm_sum(text, sizeof text, 5);
    for (size_t cut = 0; cut <= sizeof text; cut++)
        ck_assert_uint_eq(tm_sum(text, cut, 5) + tm_sum(text + cut, sizeof text - cut, 5 + cut), whole);
    ck_assert_uint_ne(tm_sum(text, sizeof text, 9), whole);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, ranges_hold_what_was_added, 0, ROUNDS);
    tcase_add_test(tests, a_sum_is_that_of_its_pieces);
}
