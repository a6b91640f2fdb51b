#include "format/npy/descr.h"

#include "format/error.h"

#include <string.h>

/* NumPy's other spellings of a kind and size, on 64-bit Linux. Only letters take a byte order. */
static const struct {
    const char *code;
    const char *spellings;
} synonyms[] = {
    {"b1", " ? bool_ "},
    {"i1", " b byte "},
    {"u1", " B ubyte "},
    {"i2", " h short "},
    {"u2", " H ushort "},
    {"i4", " i intc "},
    {"u4", " I uintc "},
    {"i8", " l q p n int int_ intp long longlong "},
    {"u8", " L Q P N uint uintp ulong ulonglong "},
    {"f2", " e half "},
    {"f4", " f single "},
    {"f8", " d float double "},
    {"c8", " F csingle "},
    {"c16", " D complex cdouble complex128 "},
    {"f16", " g longdouble float128 "},
    {"O", " object "},
};

static const char *canonical_code(const char *spelling)
{
    g_autofree char *word = g_strconcat(" ", spelling, " ", NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(synonyms) && !strchr(spelling, ' '); i++)
        if (strstr(synonyms[i].spellings, word))
            return synonyms[i].code;
    return spelling;
}

static const char *unstorable_kind(const char *code)
{
    switch (code[0]) {
    case 'c':
        return strcmp(code, "c16") == 0 ? "complex128; convert it to complex64" : "that complex type";
    case 'U':
    case 'S':
        return "strings";
    case 'O':
        return "Python objects";
    case 'M':
    case 'm':
        return "dates or durations";
    default:
        return "that type";
    }
}

static bool read_simple(const char *descr, TmNpy *npy, GError **error)
{
    const char *code = canonical_code(descr + (descr[0] && strchr("<>=|", descr[0])));
    const TmDtype *type = NULL;
    for (const TmDtype *row = tm_dtypes; row < tm_dtypes + TM_UNKNOWN; row++)
        if ((row->descr && strcmp(code, row->descr + 1) == 0) ||
            (row->group == 1 && strcmp(descr, row->numpy_name) == 0))
            type = row;

    /* What numpy.save makes of the types of ml_dtypes. */
    if (strcmp(code, "V2") == 0) {
        type = TM_TYPE(BF16);
    } else if (strcmp(code, "f1") == 0) {
        type = TM_TYPE(F8_E5M2);
    } else if (strcmp(code, "V1") == 0) {
        type = TM_TYPE(U8);
        npy->typing = descr[0] == '<' || descr[0] == '>' ? TM_NPY_AMBIGUOUS : TM_NPY_BYTES;
    }
    if (!type)
        return tm_fail(error, EINVAL, "dtype '%.64s': SafeTensors cannot store %s", descr,
                       unstorable_kind(code));
    npy->tensor.dtype = type;
    npy->big_endian = descr[0] == '>' && type->bits > 8;
    return true;
}

static const TmDtype *field_type(const char *field)
{
    if (g_str_has_prefix(field, TM_NPY_UNKNOWN_FIELD)) {
        g_autofree char *name = g_uri_unescape_string(field + strlen(TM_NPY_UNKNOWN_FIELD), NULL);
        const TmDtype *type = name && g_utf8_validate(name, -1, NULL) ? tm_dtype_resolve(name, NULL) : NULL;
        return type && type->id == TM_UNKNOWN ? type : NULL;
    }
    for (const TmDtype *type = tm_dtypes; type < tm_dtypes + TM_UNKNOWN; type++) {
        g_autofree char *name = type->group > 1 ? g_strdup_printf("%s_x%u", type->numpy_name, type->group)
                                                : g_strdup(type->numpy_name);
        if (!type->descr && strcmp(field, name) == 0)
            return type;
    }
    return NULL;
}

static void set_shape(TmTensor *tensor, const uint64_t *shape, size_t rank)
{
    uint64_t *copy = g_new(uint64_t, rank + 1);
    for (size_t i = 0; i < rank; i++)
        copy[i] = shape[i];
    tensor->shape = copy;
    tensor->rank = (uint32_t)rank;
}

/* The flat raw form has the true shape, as a list, at the end of its field's name. */
static bool read_flat_shape(const char *text, TmTensor *tensor)
{
    g_autoptr(TmLiteral) list = tm_literal_parse(text, strlen(text));
    if (!list || list->kind != TM_LITERAL_LIST || list->items->len > TM_NPY_MAX_RANK)
        return false;
    uint64_t shape[TM_NPY_MAX_RANK];
    for (guint i = 0; i < list->items->len; i++) {
        const TmLiteral *dim = list->items->pdata[i];
        if (dim->kind != TM_LITERAL_INT)
            return false;
        shape[i] = dim->number;
    }
    set_shape(tensor, shape, list->items->len);
    return true;
}

/* In the other raw forms the last dimension counts groups of elements. */
static bool unpack_shape(const uint64_t *shape, size_t rank, TmTensor *tensor)
{
    unsigned group = tensor->dtype->group;
    set_shape(tensor, shape, rank);
    if (group == 1)
        return tensor->dtype->id != TM_UNKNOWN;
    return rank > 0 && !__builtin_mul_overflow(shape[rank - 1], group, (uint64_t *)&tensor->shape[rank - 1]);
}

/* The strings of [('name', 'code')]. */
static bool single_field(const TmLiteral *descr, const char **name, const char **code)
{
    if (descr->kind != TM_LITERAL_LIST || descr->items->len != 1)
        return false;
    const TmLiteral *field = descr->items->pdata[0];
    if (!field->items || field->kind == TM_LITERAL_DICT || field->items->len != 2)
        return false;
    *name = ((const TmLiteral *)field->items->pdata[0])->text;
    *code = ((const TmLiteral *)field->items->pdata[1])->text;
    return *name && *code;
}

static bool read_raw(const TmLiteral *descr, const uint64_t *shape, size_t rank, TmNpy *npy, GError **error)
{
    TmTensor *tensor = &npy->tensor;
    const char *field = NULL;
    const char *code = NULL;
    if (!single_field(descr, &field, &code))
        return tm_fail(error, EINVAL, "SafeTensors cannot store records");
    const char *flat = strchr(field, '[');
    g_autofree char *name = g_strndup(field, strcspn(field, "["));
    const TmDtype *type = tensor->dtype = field_type(name);
    unsigned item = type ? tm_dtype_group_bytes(type) : 0;
    g_autofree char *expected = g_strdup_printf("V%u", item);
    if (!type || strcmp(code + (code[0] == '|' || code[0] == '<'), expected) != 0)
        return tm_fail(error, EINVAL, "SafeTensors cannot store records, and '%.64s' is none of its types",
                       name);
    if (!tm_shape_bytes(shape, rank, item * 8, &tensor->size, error))
        return false;
    if (type->bits < 8 && npy->fortran && rank > 1)
        return tm_fail(error, EINVAL, "packed %s in Fortran order is ambiguous", type->name);

    bool shaped = flat ? type->bits < 8 && read_flat_shape(flat, tensor) : unpack_shape(shape, rank, tensor);
    uint64_t needed = 0;
    if (!shaped || !tm_shape_bytes(tensor->shape, tensor->rank, type->bits, &needed, NULL) ||
        (type->id != TM_UNKNOWN && needed != tensor->size))
        return tm_fail(error, EINVAL, "the field '%.64s' does not fit the array's shape", field);
    return true;
}

bool tm_descr_read(const TmLiteral *descr, const uint64_t *shape, size_t rank, TmNpy *npy, GError **error)
{
    if (descr->kind != TM_LITERAL_STRING)
        return read_raw(descr, shape, rank, npy, error);
    if (!read_simple(descr->text, npy, error))
        return false;
    set_shape(&npy->tensor, shape, rank);
    return tm_shape_bytes(shape, rank, npy->tensor.dtype->bits, &npy->tensor.size, error);
}
