#include "tensor/transpose.h"
#include "unit.h"

#include <string.h>
#include <sys/mman.h>

enum { ROUNDS = 300, MAX_RANK = 5 };

typedef struct {
    char *data;
    size_t width;
    size_t elements;
    bool even_rows;
} Result;

static bool collect(void *elements, size_t count, uint64_t first, void *data, GError **error)
{
    (void)error;
    Result *result = data;
    memcpy(result->data + first * result->width, elements, count * result->width);
    result->elements += count;
    return !result->even_rows || (first % 2 == 0 && count % 2 == 0);
}

static size_t fortran_position(const TmTensor *tensor, size_t at)
{
    size_t position = 0;
    for (uint32_t axis = tensor->rank; axis-- > 0; at /= tensor->shape[axis])
        position = position * tensor->shape[axis] + at % tensor->shape[axis];
    return position;
}

START_TEST(any_shape_and_tile_size_gives_c_order)
{
    const TmDtype *types[] = {TM_TYPE(U8), TM_TYPE(F16), TM_TYPE(F32), TM_TYPE(C64)};
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    uint64_t shape[MAX_RANK] = {0};
    TmTensor tensor = {
        .dtype = types[_i % 4], .shape = shape, .rank = (uint32_t)g_rand_int_range(random, 2, MAX_RANK + 1)};
    g_assert(tensor.rank >= 2 && tensor.rank <= MAX_RANK);
    for (uint32_t axis = 0; axis < tensor.rank; axis++)
        shape[axis] =
            (uint64_t)g_rand_int_range(random, axis < 2 ? 2 : 1, 240 / (int)(tensor.rank * tensor.rank));
    size_t width = tensor.dtype->bits / 8;
    size_t count = tm_tensor_elements(&tensor);
    tensor.size = count * width;

    g_autofree char *input = g_malloc(tensor.size);
    for (size_t i = 0; i < tensor.size; i++)
        input[i] = (char)g_rand_int(random);
    g_auto(TmFd) fd = memfd_create("input", 0);
    ck_assert(tm_write(fd, input, tensor.size));
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autoptr(TmFile) file = tensor.file = tm_file_open(path, NULL);

    g_autofree char *output = g_malloc0(tensor.size);
    Result result = {output, width, 0, shape[tensor.rank - 1] % 2 == 0};
    TmReading reading = {.tensor = &tensor, .loan = {file, fd}};
    ck_assert(
        tm_transpose(NULL, &reading, (size_t)1 << g_rand_int_range(random, 4, 16), collect, &result, NULL));
    ck_assert_uint_eq(result.elements, count);
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++)
        wrong += memcmp(output + i * width, input + fortran_position(&tensor, i) * width, width) != 0;
    ck_assert_uint_eq(wrong, 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, any_shape_and_tile_size_gives_c_order, 0, ROUNDS);
}
