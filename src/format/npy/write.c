#include "format/npy/npy.h"
#include "format/text.h"

#include <string.h>

/* NumPy leaves room for the first dimension to grow to this many digits. */
enum { GROWTH_DIGITS = 21, PREFIX_SIZE = TM_NPY_MAGIC_SIZE + 4 };

static void append_blanks(GString *out, size_t count)
{
    size_t start = out->len;
    memset(g_string_set_size(out, start + count)->str + start, ' ', count);
}

/* Whether the raw form is one row of bytes, with the true shape in the field's name. */
static bool is_flat(const TmTensor *tensor)
{
    const TmDtype *type = tensor->dtype;
    return type->id == TM_UNKNOWN || (type->group > 1 && tensor->shape[tensor->rank - 1] % type->group != 0);
}

char *tm_npy_descr(const TmTensor *tensor)
{
    const TmDtype *type = tensor->dtype;
    if (type->descr)
        return g_strdup(type->descr);
    GString *out = g_string_new("[('");
    if (type->id == TM_UNKNOWN)
        g_string_append_uri_escaped(g_string_append(out, TM_NPY_UNKNOWN_FIELD), type->name, NULL, FALSE);
    else
        g_string_append(out, type->numpy_name);
    if (type->group > 1)
        g_string_append_printf(out, "_x%u", type->group);
    if (is_flat(tensor)) {
        tm_append_dims(g_string_append_c(out, '['), tensor->shape, tensor->rank, ",");
        g_string_append_c(out, ']');
    }
    g_string_append_printf(out, "', '|V%u')]", tm_dtype_group_bytes(type));
    return g_string_free(out, FALSE);
}

TmNpyShape tm_npy_shape(const TmTensor *tensor)
{
    if (is_flat(tensor))
        return (TmNpyShape){tensor->shape, 1, tensor->size / tm_dtype_group_bytes(tensor->dtype)};
    uint64_t last = tensor->rank ? tensor->shape[tensor->rank - 1] : 0;
    return (TmNpyShape){tensor->shape, tensor->rank, last / tensor->dtype->group};
}

/* Appends it as a tuple, and returns the number of digits in its first dimension. */
static size_t append_shape(GString *out, TmNpyShape shape)
{
    size_t start = g_string_append_c(out, '(')->len;
    if (shape.rank > 0) {
        tm_append_dims(out, shape.leading, shape.rank - 1, ", ");
        g_string_append(out, shape.rank > 1 ? ", " : "");
        tm_append_uint(out, shape.last);
    }
    g_string_append(out, shape.rank == 1 ? ",)" : ")");
    return strcspn(out->str + start, ",)");
}

static GString *make_header(const char *descr, TmNpyShape shape, size_t blanks, size_t align)
{
    const char *quote = descr[0] == '[' ? "" : "'";
    GString *out = g_string_sized_new(192);
    g_string_append_len(out, TM_NPY_MAGIC "\1\0\0\0", PREFIX_SIZE);
    g_string_append(out, "{'descr': ");
    g_string_append(g_string_append(g_string_append(out, quote), descr), quote);
    g_string_append(out, ", 'fortran_order': False, 'shape': ");
    size_t digits = append_shape(out, shape);
    g_string_append_c(out, ',');
    append_blanks(out, blanks);
    g_string_append_c(out, '}');
    append_blanks(out, digits ? GROWTH_DIGITS - digits : 0);

    /* The limits on rank and alignment keep the length within version 1's 16 bits. */
    append_blanks(out, align - (out->len + 1) % align);
    g_string_append_c(out, '\n');
    uint16_t length = (uint16_t)(out->len - PREFIX_SIZE);
    memcpy(out->str + PREFIX_SIZE - sizeof length, &length, sizeof length);
    return out;
}

GString *tm_npy_header(const TmTensor *tensor, const TmNpyStyle *style)
{
    bool widened = tm_npy_widens(tensor->dtype, style);
    TmTensor shown = *tensor;
    shown.dtype = widened ? TM_TYPE(F32) : tensor->dtype;
    g_autofree char *descr = tm_npy_descr(&shown);
    return make_header(descr, tm_npy_shape(&shown), widened ? tensor->dtype->mark : 1,
                       MAX(style->align, TM_NPY_MIN_ALIGN));
}

GString *tm_npy_header_of(const char *descr, const uint64_t *shape, size_t rank)
{
    return make_header(descr, (TmNpyShape){shape, rank, rank ? shape[rank - 1] : 0}, 1, TM_NPY_MIN_ALIGN);
}
