#include "format/numbers/convert.h"
#include "tensor/encodings/strided.h"
#include "tensor/encodings/swapped.h"
#include "tensor/payload.h"
#include "unit.h"

#include <string.h>
#include <sys/mman.h>

enum { ROUNDS = 400, MAX_RANK = 4, START = 3, READS = 20 };

typedef enum { PLAIN, FORTRAN, ANY_STRIDES, ORDERS } Order;

typedef struct {
    TmTensor tensor;
    uint64_t shape[MAX_RANK];
    uint64_t strides[MAX_RANK];
    char *values; /* in C order */
} Sample;

static uint64_t below(GRand *random, uint64_t limit)
{
    return g_rand_int(random) % limit;
}

/* Returns how many stored elements it spans. */
static uint64_t choose_shape(GRand *random, Order order, Sample *sample)
{
    uint32_t rank = sample->tensor.rank = (uint32_t)below(random, MAX_RANK + 1);
    uint64_t count = 1;
    uint64_t span = 1;
    for (uint32_t i = 0; i < rank; i++) {
        uint32_t axis = order == FORTRAN ? i : rank - 1 - i;
        sample->shape[axis] = 1 + below(random, rank < 3 ? 300 : 12);
        sample->strides[axis] = order == ANY_STRIDES ? below(random, 1U << below(random, 13)) : count;
        count *= sample->shape[axis];
        span += (sample->shape[axis] - 1) * sample->strides[axis];
    }
    sample->tensor.shape = sample->shape;
    sample->tensor.size = count * sample->tensor.dtype->bits / 8;
    return span;
}

static void make_sample(GRand *random, Order order, bool swapped, bool small, int fd, Sample *sample)
{
    TmTensor *tensor = &sample->tensor;
    size_t width = tensor->dtype->bits / 8;
    size_t size = START + choose_shape(random, order, sample) * width;
    g_autofree char *stored = g_malloc0(size);
    for (size_t i = 0; i < size; i++)
        stored[i] = (char)(i * i * 2654435761U >> 13);
    /* Without the top bit of its exponent, a float is below 2 and fits any type. */
    for (size_t i = START + (swapped ? 0 : width - 1); small && i < size; i += width)
        stored[i] &= ~0x40;
    ck_assert(tm_write(fd, stored, size));

    sample->values = g_malloc(tensor->size);
    for (size_t i = 0; i < tensor->size; i++) {
        size_t place = 0;
        for (size_t axis = tensor->rank, rest = i / width; axis-- > 0; rest /= sample->shape[axis])
            place += rest % sample->shape[axis] * sample->strides[axis];
        size_t at = START + place * width + (swapped ? width - 1 - i % width : i % width);
        g_assert(at < size);
        sample->values[i] = stored[at];
    }
    tensor->offset = START;
    tensor->encoding = swapped ? tm_encoding_swapped(NULL) : NULL;
    if (order == FORTRAN)
        tensor->encoding = tm_encoding_fortran(tensor, tensor->encoding);
    else if (order == ANY_STRIDES)
        tensor->encoding = tm_encoding_strided(tensor, sample->strides, tensor->encoding);
}

static bool collect(const void *bytes, size_t size, uint64_t offset, void *out, GError **error)
{
    (void)error;
    memcpy((char *)out + offset, bytes, size);
    return true;
}

START_TEST(any_range_of_any_encoding_as_any_type)
{
    const TmDtype *types[] = {TM_TYPE(F32), TM_TYPE(BF16), TM_TYPE(F64), TM_TYPE(F4)};
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    Sample sample = {.tensor.dtype = types[below(random, 3)]};
    const TmTensor *tensor = &sample.tensor;
    g_auto(TmFd) fd = memfd_create("input", 0);
    make_sample(random, (Order)(_i % ORDERS), _i % 2, _i % 5 > 0, fd, &sample);
    g_autofree char *values = sample.values;
    g_autoptr(TmEncoding) encoding = tensor->encoding;
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autoptr(TmFile) file = sample.tensor.file = tm_file_open(path, NULL);

    const TmDtype *type = types[below(random, 4)];
    type = tm_payload_fits(tensor, type) ? type : tensor->dtype;
    size_t size = tm_tensor_elements(tensor) * type->bits / 8;
    ck_assert_uint_eq(tm_payload_size(tensor, type), size);
    ck_assert(tm_payload_range(tensor, type, &(TmRange){0}) == (!encoding && type == tensor->dtype));
    g_autofree char *want = g_malloc(size);
    uint64_t overflows = tm_convert(tensor->dtype, values, type, want, tm_tensor_elements(tensor));

    g_autofree char *got = g_malloc0(size);
    TmScan scan = {.take = collect, .data = got};
    if (overflows) {
        g_autoptr(GError) error = NULL;
        ck_assert(!tm_payload_scan(tensor, type, &scan, &error) && error->code == ERANGE);
        ck_assert(!tm_payload_read(tensor, type, got, size, 0, NULL));
        return;
    }
    ck_assert(tm_payload_scan(tensor, type, &scan, NULL) && memcmp(got, want, size) == 0);
    for (int i = 0; i < READS; i++) {
        size_t offset = i ? below(random, size) : 0;
        size_t count = i ? below(random, MIN(size - offset, 1U << i) + 1) : size;
        g_autofree char *piece = g_malloc0(count + 1);
        ck_assert(tm_payload_read(tensor, type, piece, count, offset, NULL));
        ck_assert(memcmp(piece, want + offset, count) == 0 && piece[count] == 0);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, any_range_of_any_encoding_as_any_type, 0, ROUNDS);
}
