#include "format/metadata.h"
#include "format/safetensors/header.h"
#include "format/text.h"
#include "unit.h"

#include <string.h>

#define ENTRY(shape, offsets) \
    "{\"t\":{\"dtype\":\"U8\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}}"

/* The canonical form of a header, or the error. */
static char *rewrite(const char *text, uint64_t payload)
{
    g_auto(TmArena) arena = {0};
    g_autoptr(GArray) tensors = g_array_new(FALSE, FALSE, sizeof(TmTensor));
    g_autoptr(GTree) metadata = tm_metadata_new();
    g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GError) error = NULL;
    uint64_t start = TM_LENGTH_SIZE + strlen(text);
    if (!tm_header_parse(text, strlen(text), start + payload,
                         &(TmListing){tensors, &arena, metadata, warnings, .salvage = false}, &error))
        return g_strdup(error->message);
    g_autoptr(GString) header = tm_header_begin(metadata);
    for (guint i = 0; i < tensors->len; i++) {
        g_array_index(tensors, TmTensor, i).offset -= start;
        ck_assert(tm_header_add(header, &g_array_index(tensors, TmTensor, i), NULL));
    }
    ck_assert(tm_header_finish(header, NULL));
    ck_assert_uint_eq(header->len % 8, 0);
    return g_strchomp(g_strdup(header->str + TM_LENGTH_SIZE));
}

START_TEST(integers_past_a_double_stay_exact)
{
    const char *text = ENTRY("9007199254740993", "0,9007199254740993");
    g_autofree char *again = rewrite(text, UINT64_C(9007199254740993));
    ck_assert_str_eq(again, text);
}
END_TEST

START_TEST(escapes_become_canonical)
{
    g_autofree char *again = rewrite(
        " {\"__metadata__\" : {\"b\":\"\\/\\u00e9\\ud83d\\ude00\", \"\\u0000\":\"\\u000A\\u001F\"}}", 0);
    ck_assert_str_eq(again, "{\"__metadata__\":{\"\\u0000\":\"\\n\\u001f\",\"b\":\"/é😀\"}}");
}
END_TEST

static const char *const refusals[][2] = {
    {ENTRY("4.0", "0,4"), "non-negative integer"},
    {ENTRY("04", "0,4"), "non-negative integer"},
    {ENTRY("1e3", "0,4"), "non-negative integer"},
    {ENTRY("-4", "0,4"), "non-negative integer"},
    {ENTRY("4,", "0,4"), "non-negative integer"},
    {ENTRY("18446744073709551616", "0,4"), "overflows 64 bits"},
    {ENTRY("4294967296,4294967296", "0,0"), "overflows"},
    {ENTRY("4", "4,0"), "start and an end"},
    {ENTRY("4", "0"), "start and an end"},
    {ENTRY("4", "0,4") "x", "text follows"},
    {"{\"\\uZZZZ\":{}}", "invalid escape"},
    {"{\"\\ud800x\":{}}", "surrogate"},
    {"{\"\xC0\x80\":{}}", "invalid UTF-8"},
    {"{\"t\":{\"dtype\":\"F4\",\"shape\":[3],\"data_offsets\":[0,2]}}", "whole number of bytes"},
    {"{\"t\":{\"dtype\":\"U8\",\"shape\":[4]}}", "'data_offsets' is missing"},
};

START_TEST(refuses_with_the_cause)
{
    g_autofree char *message = rewrite(refusals[_i][0], 4);
    ck_assert_msg(strstr(message, refusals[_i][1]), "%s", message);
}
END_TEST

START_TEST(a_header_past_the_limit_is_never_written)
{
    g_autoptr(GTree) metadata = tm_metadata_new();
    g_tree_insert(metadata, g_strdup("k"), g_strnfill(TM_MAX_HEADER, 'x'));
    g_autoptr(GString) header = tm_header_begin(metadata);
    g_autoptr(GError) error = NULL;
    ck_assert(!tm_header_finish(header, &error));
    ck_assert(strstr(error->message, "--max-shard-size"));
}
END_TEST

START_TEST(nul_sorts_first)
{
    ck_assert_int_lt(tm_compare_bytes("a", "a" TM_NUL), 0);
    ck_assert_int_lt(tm_compare_bytes("a" TM_NUL, "a\1"), 0);
    ck_assert_int_lt(tm_compare_bytes("z", "é"), 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, integers_past_a_double_stay_exact);
    tcase_add_test(tests, escapes_become_canonical);
    tcase_add_loop_test(tests, refuses_with_the_cause, 0, G_N_ELEMENTS(refusals));
    tcase_add_test(tests, a_header_past_the_limit_is_never_written);
    tcase_add_test(tests, nul_sorts_first);
}
