#include "tensor/npy_file.h"

#include "tensor/encodings/strided.h"
#include "tensor/encodings/swapped.h"

#include <inttypes.h>

enum { USUAL_HEADER = 1024 };

TmEncoding *tm_npy_encoding(const TmNpy *npy, TmEncoding *inner)
{
    if (npy->big_endian)
        inner = tm_encoding_swapped(inner);
    return npy->fortran ? tm_encoding_fortran(&npy->tensor, inner) : inner;
}

bool tm_npy_file_parse(TmFile *file, uint64_t size, TmNpy *npy, TmNpyResult *result, GError **problem,
                       GError **error)
{
    static const size_t attempts[] = {USUAL_HEADER, TM_NPY_MAX_HEADER};
    *result = TM_NPY_SHORT;
    for (size_t i = 0; i < G_N_ELEMENTS(attempts) && *result == TM_NPY_SHORT && size > 0; i++) {
        size_t length = MIN(size, attempts[i]);
        g_autoptr(GBytes) head = tm_file_read_bytes(file, length, 0, error);
        if (!head)
            return false;
        *result = tm_npy_parse(g_bytes_get_data(head, NULL), length, npy, problem);
    }
    if (*result == TM_NPY_SHORT)
        tm_set_error(problem, EINVAL, "incomplete: %" PRIu64 " bytes, which is less than a .npy header",
                     size);
    npy->tensor.file = file;
    npy->tensor.encoding = tm_npy_encoding(npy, NULL);
    return true;
}

void tm_npy_file_clear(TmNpy *npy)
{
    tm_encoding_free(npy->tensor.encoding);
    tm_npy_clear(npy);
}
