#include "format/error.h"
#include "format/npy/descr.h"
#include "format/npy/npy.h"

#include <inttypes.h>
#include <string.h>

typedef enum { KEY_DESCR, KEY_FORTRAN, KEY_SHAPE, KEY_COUNT } Key;

void tm_npy_clear(TmNpy *npy)
{
    g_free((void *)npy->tensor.shape);
    *npy = (TmNpy){0};
}

static bool find_values(const TmLiteral *dict, const TmLiteral **values)
{
    static const char *const keys[KEY_COUNT] = {"descr", "fortran_order", "shape"};
    if (!dict || dict->kind != TM_LITERAL_DICT)
        return false;
    for (guint i = 0; i < dict->items->len; i += 2) {
        const TmLiteral *name = dict->items->pdata[i];
        Key key = KEY_DESCR;
        while (key < KEY_COUNT && g_strcmp0(name->text, keys[key]) != 0)
            key++;
        if (key == KEY_COUNT)
            return false;
        values[key] = dict->items->pdata[i + 1];
    }
    return values[KEY_DESCR] && values[KEY_FORTRAN] && values[KEY_SHAPE];
}

static bool read_dict(const char *text, size_t length, TmNpy *npy, GError **error)
{
    g_autoptr(TmLiteral) dict = tm_literal_parse(text, length);
    const TmLiteral *values[KEY_COUNT] = {0};
    if (!find_values(dict, values) || values[KEY_FORTRAN]->kind != TM_LITERAL_BOOL)
        return tm_fail(error, EINVAL,
                       "the .npy header is not a valid dict of descr, fortran_order and shape");
    if (values[KEY_SHAPE]->kind != TM_LITERAL_TUPLE)
        return tm_fail(error, EINVAL, "the shape in the .npy header is not a tuple");
    const GPtrArray *dims = values[KEY_SHAPE]->items;
    if (dims->len > TM_NPY_MAX_RANK)
        return tm_fail(error, EINVAL, "rank %u is over the limit of %d", dims->len, TM_NPY_MAX_RANK);

    uint64_t shape[TM_NPY_MAX_RANK] = {0};
    unsigned long_axes = 0;
    for (guint i = 0; i < dims->len; i++) {
        const TmLiteral *dim = dims->pdata[i];
        if (dim->kind != TM_LITERAL_INT)
            return tm_fail(error, EINVAL, "a dimension in the .npy header is not an integer");
        shape[i] = dim->number;
        long_axes += dim->number > 1;
    }
    /* With at most one long axis both orders are the same. */
    npy->fortran = values[KEY_FORTRAN]->number && long_axes > 1;
    return tm_descr_read(values[KEY_DESCR], shape, dims->len, npy, error);
}

/* The mark counts only if we would have written these very bytes, at some alignment. */
static const TmDtype *find_mark(const char *header, const TmTensor *tensor)
{
    const char *brace = memchr(header + TM_NPY_MAGIC_SIZE + 4, '}', tensor->offset - TM_NPY_MAGIC_SIZE - 4);
    unsigned blanks = 0;
    while (brace && brace[-1 - (int)blanks] == ' ')
        blanks++;

    TmTensor stored = *tensor;
    for (stored.dtype = tm_dtypes; stored.dtype < tm_dtypes + TM_UNKNOWN; stored.dtype++) {
        if (!stored.dtype->mark || stored.dtype->mark != blanks)
            continue;
        for (unsigned align = TM_NPY_MIN_ALIGN; align <= MIN(tensor->offset, TM_NPY_MAX_ALIGN); align *= 2) {
            g_autoptr(GString) ours = tm_npy_header(&stored, &(TmNpyStyle){.align = align});
            if (ours->len == tensor->offset && memcmp(ours->str, header, ours->len) == 0)
                return stored.dtype;
        }
    }
    return NULL;
}

/* Reads the magic, the version and the length of the text, which starts at *start. */
static TmNpyResult read_prefix(const char *data, size_t size, size_t *start, uint32_t *length, GError **error)
{
    if (size > 0 && memcmp(data, TM_NPY_MAGIC, MIN(size, TM_NPY_MAGIC_SIZE)) != 0) {
        tm_set_error(error, EINVAL, "not a .npy file: it does not start with NumPy's magic bytes");
        return TM_NPY_BAD;
    }
    size_t fixed = TM_NPY_MAGIC_SIZE + 2;
    if (size < fixed)
        return TM_NPY_SHORT;
    unsigned major = (uint8_t)data[TM_NPY_MAGIC_SIZE];
    unsigned minor = (uint8_t)data[TM_NPY_MAGIC_SIZE + 1];
    if (major < 1 || major > 3 || minor != 0) {
        tm_set_error(error, EINVAL, "unknown .npy version %u.%u", major, minor);
        return TM_NPY_BAD;
    }
    *start = fixed + (major == 1 ? 2 : 4);
    if (size < *start)
        return TM_NPY_SHORT;
    memcpy(length, data + fixed, *start - fixed);
    if (*length > TM_NPY_MAX_TEXT) {
        tm_set_error(error, EINVAL, "the .npy header of %" PRIu32 " bytes is over the limit of 64 KiB",
                     *length);
        return TM_NPY_BAD;
    }
    return size < *start + *length ? TM_NPY_SHORT : TM_NPY_OK;
}

TmNpyResult tm_npy_parse(const char *data, size_t size, TmNpy *npy, GError **error)
{
    *npy = (TmNpy){0};
    size_t start = 0;
    uint32_t length = 0;
    TmNpyResult result = read_prefix(data, size, &start, &length, error);
    if (result != TM_NPY_OK)
        return result;
    if (!read_dict(data + start, length, npy, error)) {
        tm_npy_clear(npy);
        return TM_NPY_BAD;
    }
    npy->tensor.offset = start + length;
    if (npy->tensor.dtype->id == TM_F32)
        npy->mark = find_mark(data, &npy->tensor);
    return TM_NPY_OK;
}

bool tm_npy_check_type(const TmNpy *npy, const TmDtype *replaces, GError **error)
{
    bool over_floats = replaces && replaces->kind == TM_KIND_FLOAT && replaces->bits == 8;
    if (npy->typing == TM_NPY_TYPED || (npy->typing == TM_NPY_BYTES && !over_floats))
        return true;
    return tm_fail(error, EINVAL,
                   "dtype '%cV1' is ambiguous, as ml_dtypes saves many types so; "
                   "name the type, as in a.view([('%s', 'V1')])",
                   npy->typing == TM_NPY_BYTES ? '|' : '<',
                   (over_floats ? replaces : TM_TYPE(F8_E4M3))->numpy_name);
}

bool tm_npy_check_size(const TmNpy *npy, uint64_t file_size, GError **error)
{
    uint64_t whole = npy->tensor.offset + npy->tensor.size;
    if (file_size < whole)
        return tm_fail(error, EINVAL, "incomplete: %" PRIu64 " of %" PRIu64 " bytes", file_size, whole);
    if (file_size > whole)
        return tm_fail(error, EINVAL, "%" PRIu64 " bytes past the payload", file_size - whole);
    return true;
}
