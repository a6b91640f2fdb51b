/* A header that parses lies within its file, and parses to the same after we write it. */
#include "format/safetensors/header.h"
#include "format/metadata.h"
#include "format/npy/npy.h"
#include "format/sniff.h"
#include "fuzz.h"

enum { PAYLOAD = 4096 };

static GString *canonical(const char *text, size_t length, uint64_t file_size)
{
    g_auto(TmArena) arena = {0};
    g_autoptr(GArray) tensors = g_array_new(FALSE, FALSE, sizeof(TmTensor));
    g_autoptr(GTree) metadata = tm_metadata_new();
    g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GError) error = NULL;
    if (!tm_header_parse(text, length, file_size,
                         &(TmListing){tensors, &arena, metadata, warnings, .salvage = true}, &error)) {
        g_assert(error);
        return NULL;
    }
    GString *header = tm_header_begin(metadata);
    uint64_t offset = 0;
    for (guint i = 0; i < tensors->len; i++) {
        TmTensor tensor = g_array_index(tensors, TmTensor, i);
        g_assert(tensor.size == 0 || tensor.offset + tensor.size <= file_size);
        g_autoptr(GString) npy = tm_npy_header(&tensor, &(TmNpyStyle){.raw = i % 2});
        g_assert(npy->len % TM_NPY_MIN_ALIGN == 0);
        tensor.offset = offset;
        offset += tensor.size;
        g_assert(tm_header_add(header, &tensor, NULL));
    }
    g_assert(tm_header_finish(header, NULL));
    return header;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint64_t length = 0;
    if (tm_header_recognise((const char *)data, size) &&
        tm_header_length((const char *)data, size, &length, NULL))
        g_assert(length + TM_LENGTH_SIZE <= size && !tm_sniff_index((const char *)data, size));

    g_autoptr(GString) first = canonical((const char *)data, size, TM_LENGTH_SIZE + size + PAYLOAD);
    if (!first)
        return 0;
    g_autoptr(GString) second =
        canonical(first->str + TM_LENGTH_SIZE, first->len - TM_LENGTH_SIZE, first->len + PAYLOAD);
    g_assert(second && g_string_equal(second, first));
    return 0;
}
