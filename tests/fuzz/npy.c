/* A .npy header that parses describes the same tensor as the header that we write for it. */
#include "format/npy/npy.h"
#include "fuzz.h"

static void check(const char *data, size_t size)
{
    g_auto(TmNpy) npy = {0};
    g_autoptr(GError) error = NULL;
    TmNpyResult result = tm_npy_parse(data, size, &npy, &error);
    g_assert((result == TM_NPY_BAD) == (error != NULL));
    if (result != TM_NPY_OK)
        return;
    const TmTensor *tensor = &npy.tensor;
    g_assert(tensor->offset <= size);

    g_autoptr(GString) ours = tm_npy_header(tensor, &(TmNpyStyle){.raw = true});
    g_auto(TmNpy) again = {0};
    g_assert(tm_npy_parse(ours->str, ours->len, &again, NULL) == TM_NPY_OK);
    g_assert(again.tensor.dtype == tensor->dtype && again.tensor.size == tensor->size &&
             again.tensor.rank == tensor->rank);
    g_assert(memcmp(again.tensor.shape, tensor->shape, tensor->rank * sizeof(uint64_t)) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check((const char *)data, size);
    /* The same bytes as the text alone, so that a mutation need not keep the length right. */
    uint16_t length = (uint16_t)size;
    g_autoptr(GString) framed = g_string_new_len(TM_NPY_MAGIC "\1\0", TM_NPY_MAGIC_SIZE + 2);
    g_string_append_len(g_string_append_len(framed, (const char *)&length, sizeof length), (const char *)data,
                        length);
    check(framed->str, framed->len);
    return 0;
}
