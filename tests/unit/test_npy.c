#include "format/npy/npy.h"
#include "unit.h"

#include <string.h>

static GString *header_of(const TmDtype *type, unsigned align)
{
    static const uint64_t shape[] = {2, 4};
    return tm_npy_header(&(TmTensor){.dtype = type, .shape = shape, .rank = 2},
                         &(TmNpyStyle){.align = align});
}

static const TmDtype *mark_of(const GString *header)
{
    g_auto(TmNpy) npy = {0};
    ck_assert_int_eq(tm_npy_parse(header->str, header->len, &npy, NULL), TM_NPY_OK);
    return npy.mark;
}

/* By the number of blanks, from two. This is a stored format. */
static const char *const marks[] = {"BF16",        "F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ",
                                    "F8_E5M2FNUZ", "F8_E8M0", "F4"};

START_TEST(the_mark_names_the_stored_type)
{
    const TmDtype *type = tm_dtype_named(marks[_i]);
    g_autofree char *ending = g_strdup_printf("(2, 4),%*s}", _i + 2, "");
    for (unsigned align = TM_NPY_MIN_ALIGN; align <= TM_NPY_MAX_ALIGN; align *= 2) {
        g_autoptr(GString) header = header_of(type, align);
        ck_assert_uint_eq(header->len % align, 0);
        ck_assert(memmem(header->str, header->len, ending, strlen(ending)));
        ck_assert_ptr_eq(mark_of(header), type);
    }
}
END_TEST

START_TEST(the_mark_counts_only_in_our_own_header)
{
    g_autoptr(GString) plain = header_of(TM_TYPE(F32), 0);
    ck_assert_ptr_null(mark_of(plain));
    g_autoptr(GString) header = header_of(TM_TYPE(BF16), 0);
    *strchr(header->str + 10, '<') = '=';
    ck_assert_ptr_null(mark_of(header));
}
END_TEST

START_TEST(every_beginning_of_a_header_is_short)
{
    g_autoptr(GString) header = header_of(TM_TYPE(I16), 0);
    for (size_t size = 0; size < header->len; size++) {
        g_autofree char *part = g_memdup2(header->str, size);
        TmNpy npy;
        ck_assert_int_eq(tm_npy_parse(part, size, &npy, NULL), TM_NPY_SHORT);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_mark_names_the_stored_type, 0, G_N_ELEMENTS(marks));
    tcase_add_test(tests, the_mark_counts_only_in_our_own_header);
    tcase_add_test(tests, every_beginning_of_a_header_is_short);
}
