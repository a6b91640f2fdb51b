#include "format/metadata.h"
#include "output/copy.h"
#include "tensor/encodings/strided.h"
#include "unit.h"

#include <string.h>
#include <sys/mman.h>

enum { ROUNDS = 50, TENSORS = 12, MAX_SIDE = 40, READS = 100 };

START_TEST(any_range_reads_as_the_written_file)
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    static uint32_t stored[TENSORS * MAX_SIDE * MAX_SIDE];
    for (size_t i = 0; i < G_N_ELEMENTS(stored); i++)
        stored[i] = g_rand_int(random) & ~(1U << 30); /* below 2, so that F16 has a place for it */
    g_auto(TmFd) in = memfd_create("input", 0);
    ck_assert(tm_write(in, stored, sizeof stored));
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", in);
    g_autoptr(TmFile) file = tm_file_open(path, NULL);

    uint64_t shapes[TENSORS][2];
    TmTensor tensors[TENSORS];
    TmItem items[TENSORS];
    g_autoptr(GPtrArray) all = g_ptr_array_new();
    for (size_t i = 0, offset = 0; i < TENSORS; offset += tensors[i++].size) {
        shapes[i][0] = g_rand_int(random) % MAX_SIDE;
        shapes[i][1] = g_rand_int(random) % MAX_SIDE;
        tensors[i] = (TmTensor){&"abcdefghijkl"[i], TM_TYPE(F32),
                                shapes[i],          file,
                                .offset = offset,   .size = shapes[i][0] * shapes[i][1] * sizeof(float),
                                .rank = 2};
        tensors[i].encoding = g_rand_int(random) % 4 ? NULL : tm_encoding_fortran(&tensors[i], NULL);
        items[i] = tm_item_from_source(&tensors[i], i);
        items[i].dtype = g_rand_int(random) % 4 ? TM_TYPE(F32) : TM_TYPE(F16);
        g_ptr_array_add(all, &items[i]);
    }
    g_autoptr(GTree) metadata = tm_metadata_new();
    g_autoptr(TmImage) image = tm_image_of_archive(all, 0, metadata, NULL, _i % 2, NULL);
    g_auto(TmFd) out = memfd_create("output", 0);
    ck_assert(tm_image_write(image, out, NULL, &(TmProgress){0}, NULL));

    for (int i = 0; i < READS; i++) {
        size_t offset = i ? g_rand_int(random) % (image->size + 9) : 0;
        size_t size = i ? g_rand_int(random) % (2U << i % 14) : image->size + 1;
        g_autofree char *want = g_malloc0(size + 1);
        g_autofree char *got = g_malloc0(size + 1);
        ck_assert_int_eq(tm_image_read(image, got, size, offset, NULL), tm_pread(out, want, size, offset));
        ck_assert(memcmp(got, want, size + 1) == 0);
    }
    for (size_t i = 0; i < TENSORS; i++)
        tm_encoding_free(tensors[i].encoding);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, any_range_reads_as_the_written_file, 0, ROUNDS);
}
