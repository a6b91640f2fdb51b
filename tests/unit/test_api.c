#include "io/io.h"
#include "unit.h"

#include <string.h>
#include <sys/mman.h>
#include <tensormount/tensormount.h>
#include <unistd.h>

static int fd;

static tensormount_checkpoint *open_parts(const char *header, const char *payload, size_t size,
                                          unsigned flags)
{
    uint64_t length = strlen(header);
    fd = memfd_create("sample", 0);
    ck_assert(tm_write(fd, &length, sizeof length) && tm_write(fd, header, length) &&
              tm_write(fd, payload, size));
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    return tensormount_open(path, flags);
}

static tensormount_checkpoint *open_sample(unsigned flags, size_t missing)
{
    static const char header[] =
        "{\"__metadata__\":{\"z\":\"1\",\"a\":\"2\"},\"w10\":[\"BF16\",[2,1,3],[1,13]],"
        "\"w2\":[\"U8\",[],[0,1]],\"none\":[\"F4\",[0,2],[99,99]]}";
    static const char payload[] = "x\x80\x3F\0\x40\x40\x40\x80\x40\xA0\x40\xC0\x40";
    return open_parts(header, payload, sizeof payload - 1 - missing, flags);
}

START_TEST(lists_and_describes)
{
    tensormount_checkpoint *checkpoint = open_sample(0, 0);
    ck_assert_uint_eq(tensormount_count(checkpoint), 3);
    const tensormount_tensor *tensor = tensormount_at(checkpoint, 2);
    ck_assert_ptr_eq(tensor, tensormount_find(checkpoint, "w10"));
    ck_assert_str_eq(tensormount_name(tensor), "w10");
    unsigned bits = 0;
    ck_assert_str_eq(tensormount_dtype(tensor, &bits), "BF16");
    ck_assert(bits == 16 && tensormount_rank(tensor) == 3 && tensormount_shape(tensor)[2] == 3);
    const uint64_t strides[] = {3, 3, 1, 0};
    for (size_t axis = 0; axis < G_N_ELEMENTS(strides); axis++)
        ck_assert_uint_eq(tensormount_stride(tensor, axis), strides[axis]);
    ck_assert_uint_eq(tensormount_stride(tensormount_at(checkpoint, 0), 0), 0);

    ck_assert_str_eq(tensormount_metadata(checkpoint, tensormount_metadata_key(checkpoint, 0)), "2");
    ck_assert(!tensormount_metadata_key(checkpoint, 2) && !tensormount_at(checkpoint, 3));
    ck_assert(!tensormount_find(checkpoint, "w") && errno == ENOENT);
    tensormount_close(checkpoint);
}
END_TEST

START_TEST(reads_views_and_ranges)
{
    tensormount_checkpoint *checkpoint = open_sample(0, 0);
    const tensormount_tensor *tensor = tensormount_find(checkpoint, "w10");
    size_t size = 0;
    ck_assert_mem_eq(tensormount_data(checkpoint, tensor, &size), "\x80\x3F\0\x40", 4);
    ck_assert_uint_eq(size, 12);
    ck_assert(tensormount_data(checkpoint, tensormount_find(checkpoint, "none"), &size) && size == 0);

    float values[4];
    ck_assert_uint_eq(tensormount_npy_size(checkpoint, tensor), 128 + 24);
    ck_assert_int_eq(tensormount_npy_read(checkpoint, tensor, values, sizeof values, 128 + 16), 8);
    ck_assert(values[0] == 5 && values[1] == 6);
    ck_assert_int_eq(tensormount_npy_read(checkpoint, tensor, values, sizeof values, UINT64_MAX), 0);

    ck_assert_int_eq(ftruncate(fd, 20), 0);
    ck_assert(tensormount_npy_read(checkpoint, tensor, values, sizeof values, 128) == -1 && errno == EIO);
    ck_assert(!tensormount_data(checkpoint, tensor, &size) && strstr(tensormount_error(), "truncated"));
    tensormount_close(checkpoint);
}
END_TEST

START_TEST(flags)
{
    ck_assert(!open_sample(0, 1) && strstr(tensormount_error(), "truncated"));
    ck_assert(!open_sample(1U << 31, 0) && errno == EINVAL);
    tensormount_checkpoint *checkpoint = open_sample(TENSORMOUNT_SALVAGE, 1);
    ck_assert_uint_eq(tensormount_count(checkpoint), 2);
    tensormount_close(checkpoint);
    checkpoint = open_sample(TENSORMOUNT_RAW, 0);
    ck_assert_uint_eq(tensormount_npy_size(checkpoint, tensormount_find(checkpoint, "w10")), 128 + 12);
    tensormount_close(checkpoint);
}
END_TEST

START_TEST(dequantizes)
{
    /* The codes 1 and 2, and the scale 3. */
    tensormount_checkpoint *checkpoint =
        open_parts("{\"l.weight\":[\"F8_E4M3\",[1,2],[0,2]],\"l.weight_scale\":[\"F32\",[],[2,6]]}",
                   "\x38\x40\0\0\x40\x40", 6, TENSORMOUNT_DEQUANTIZE);
    ck_assert_uint_eq(tensormount_count(checkpoint), 1);
    const tensormount_tensor *tensor = tensormount_find(checkpoint, "l.weight");
    ck_assert_str_eq(tensormount_dtype(tensor, NULL), "F32");
    float values[2];
    ck_assert_int_eq(tensormount_npy_read(checkpoint, tensor, values, sizeof values, 128), sizeof values);
    ck_assert(values[0] == 3 && values[1] == 6);
    size_t size = 0;
    ck_assert(!tensormount_data(checkpoint, tensor, &size) && errno == ENOTSUP);
    tensormount_close(checkpoint);
}
END_TEST

START_TEST(reads_as_a_type_with_options)
{
    tensormount_close(open_sample(0, 0));
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    const char *sources[] = {path, NULL};
    ck_assert(!tensormount_open_with(sources, (const char *[]){"cast=F16", NULL}) && errno == EINVAL);
    ck_assert_str_eq(tensormount_error(), "--cast does not apply to open");
    tensormount_checkpoint *checkpoint =
        tensormount_open_with(sources, (const char *[]){"rename=w10=w", NULL});
    const tensormount_tensor *tensor = tensormount_find(checkpoint, "w");
    tensormount_array array;
    ck_assert(tensormount_describe(checkpoint, tensor, "F16", &array) == 0 && array.item == 2);
    ck_assert(g_str_equal(array.stored, "BF16") && g_str_equal(array.descr, "<f2") && array.shape[2] == 3);
    double wide[2];
    ck_assert_int_eq(tensormount_read(checkpoint, tensor, "F64", wide, sizeof wide, 4 * sizeof *wide), 0);
    ck_assert(wide[0] == 5 && wide[1] == 6);
    ck_assert_int_eq(tensormount_read(checkpoint, tensor, "F64", wide, sizeof wide, 5 * sizeof *wide), -1);
    ck_assert_int_eq(tensormount_read(checkpoint, tensor, "F64", wide, sizeof wide, UINT64_MAX), -1);
    ck_assert_int_eq(tensormount_read(checkpoint, tensor, "I64", wide, sizeof wide, 0), -1);
    ck_assert_str_eq(tensormount_error(), "tensor 'w': BF16 cannot be read as I64");

    tensormount_span spans[] = {{1, 1, 1}, {0, 1, 1}, {0, 2, UINT64_MAX}};
    ck_assert(!tensormount_load(checkpoint, tensor, NULL, spans, 0) && errno == EINVAL);
    spans[2].step = 2;
    tensormount_values *values = tensormount_load(checkpoint, tensor, NULL, spans, 0);
    tensormount_close(checkpoint);
    ck_assert_uint_eq(values->size, 2 * sizeof(float));
    ck_assert_mem_eq(values->data, ((float[]){4, 6}), values->size);
    tensormount_release(values);
}
END_TEST

static int count_and_stop(const tensormount_event *event)
{
    return ++*(int *)event->data;
}

START_TEST(edits_and_packs)
{
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    ck_assert_int_eq(chdir(folder), 0);
    tensormount_editor *editor = tensormount_edit(NULL, (const char *[]){"output=m", NULL}, 0);
    const float values[] = {1, 2, 3, 4};
    ck_assert_int_eq(tensormount_put(editor, "a", "F32", 2, (uint64_t[]){2, 2}, (int64_t[]){4, 8}, values),
                     0);
    ck_assert_int_eq(tensormount_put(editor, "\xff", "F32", 0, NULL, NULL, values), -1);
    tensormount_checkpoint *lent = tensormount_get(editor, "a");
    const tensormount_tensor *tensor = tensormount_at(lent, 0);
    ck_assert(tensormount_remove(editor, "a") == 0 && tensormount_put_tensor(editor, "b", lent, tensor) == 0);
    ck_assert(tensormount_has(editor, "a") == 0 && tensormount_put_metadata(editor, "{\"k\": 1}", 0) == 0);
    g_autofree char *names = tensormount_names(editor);
    ck_assert_str_eq(names, "[\"b\"]");
    ck_assert_int_eq(tensormount_finish(editor, TENSORMOUNT_PUBLISH, NULL), 0);
    tensormount_close_editor(editor);
    ck_assert(!tensormount_load(lent, tensor, NULL, NULL, 0) && errno == EBADF);
    ck_assert_uint_eq(tensormount_shape(tensor)[1], 2);
    tensormount_close(lent);

    const char *inputs[] = {"m", NULL};
    const char *options[] = {"output=half", "cast=BF16", NULL};
    int events = 0;
    tensormount_listen(count_and_stop, &events);
    ck_assert(tensormount_pack(inputs, options, NULL) == -1 && errno == ECANCELED && events == 1);
    tensormount_listen(NULL, NULL);
    ck_assert(tensormount_pack(inputs, options, NULL) == 0 &&
              tensormount_check((const char *[]){"half", NULL}, NULL, NULL) == 0);
    g_autofree char *json = NULL;
    ck_assert(tensormount_diff("m", "half", NULL, NULL, &json) == 1 && strstr(json, "\"differing\":0"));
    tensormount_checkpoint *result = tensormount_open("half", 0);
    size_t size = 0;
    ck_assert_mem_eq(tensormount_data(result, tensormount_find(result, "b"), &size), "\x80\x3F\x40\x40\0\x40",
                     6);
    tensormount_close(result);
    ck_assert(tm_remove_all(folder, NULL));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, lists_and_describes);
    tcase_add_test(tests, reads_views_and_ranges);
    tcase_add_test(tests, flags);
    tcase_add_test(tests, dequantizes);
    tcase_add_test(tests, reads_as_a_type_with_options);
    tcase_add_test(tests, edits_and_packs);
}
