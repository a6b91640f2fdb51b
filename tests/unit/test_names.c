#include "format/names.h"
#include "format/text.h"
#include "unit.h"

/* These paths are in users' scripts and in journals: they never change. */
static const struct {
    bool tree;
    const char *name;
    const char *path;
} mappings[] = {
    {false, "model.layers.0.weight", "model.layers.0.weight.npy"},
    {false, "a b:0/層 50%", "a b:0/層 50%.npy"},
    {false, "", "%.npy"},
    {false, "%", "%25.npy"},
    {false, "../a", "%2E./a.npy"},
    {false, "/a//b/", "%/a/%/b/%.npy"},
    {false, "a" TM_NUL "\n\x7F\xC2\x9B", "a%00%0A%7F%C2%9B.npy"},
    {false, "%2E%41%~", "%252E%41%25~.npy"},
    {false, "x.npy/y.npy", "x%2Enpy/y.npy.npy"},
    {false, "__metadata__.json/a", "__metadata__%2Ejson/a.npy"},
    {true, "model.layers.0.weight", "model/layers/0/weight.npy"},
    {true, "a/b..c", "a%2Fb/%/c.npy"},
};

START_TEST(a_name_has_its_path)
{
    g_auto(TmNames) names = {0};
    tm_names_init(&names, mappings[_i].tree);
    g_autoptr(GString) path = g_string_new(NULL);
    tm_names_append_path(&names, mappings[_i].name, path);
    ck_assert_str_eq(path->str, mappings[_i].path);
    g_autofree char *name = tm_names_from_path(&names, mappings[_i].path, NULL);
    ck_assert_str_eq(name, mappings[_i].name);
}
END_TEST

START_TEST(an_escape_that_we_would_not_write_is_literal)
{
    g_auto(TmNames) names = {0};
    tm_names_init(&names, false);
    g_autofree char *name = tm_names_from_path(&names, "a%2Eb%9B.npy", NULL);
    ck_assert_str_eq(name, "a%2Eb%9B");
    ck_assert_ptr_null(tm_names_from_path(&names, "__metadata__.npy", NULL));
    ck_assert_ptr_null(tm_names_from_path(&names, "\xFF.npy", NULL));
}
END_TEST

START_TEST(natural_order_is_total)
{
    static const char *const sorted[] = {"",     "a",   "a.", "a0",  "a01",  "a1",
                                         "a01b", "a1c", "a2", "a10", "a100", "a99999999999999999999999",
                                         "a:",   "b"};
    for (size_t i = 0; i < G_N_ELEMENTS(sorted); i++)
        for (size_t j = 0; j < G_N_ELEMENTS(sorted); j++) {
            int order = tm_compare_natural(sorted[i], sorted[j]);
            ck_assert_msg((order < 0) == (i < j) && (order > 0) == (i > j), "%s and %s", sorted[i],
                          sorted[j]);
        }
}
END_TEST

START_TEST(printable_text_cannot_drive_a_terminal)
{
    g_autofree char *text = tm_printable("é\033[2J\xC2\x9B\xFF" TM_NUL "\n");
    ck_assert_str_eq(text, "é\\x1b[2J\\xc2\\x9b\\xff\\x00\\x0a");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_name_has_its_path, 0, G_N_ELEMENTS(mappings));
    tcase_add_test(tests, an_escape_that_we_would_not_write_is_literal);
    tcase_add_test(tests, natural_order_is_total);
    tcase_add_test(tests, printable_text_cannot_drive_a_terminal);
}
