#include "format/dtype.h"

#include "format/error.h"

#include <pthread.h>
#include <string.h>

enum { MAX_NAME = 64, MAX_UNKNOWN_TYPES = 4096 };

#define ROW(id, kind, ...) [TM_##id] = {TM_##id, TM_KIND_##kind, #id, __VA_ARGS__}
#define NOT_FLOAT 0, 0, 0, TM_FLOAT_IEEE

/* The marks are a stored format: never reassign one. */
// clang-format off
const TmDtype tm_dtypes[TM_UNKNOWN] = {
    /*               kind     NumPy name         descr bits group mark mantissa bias */
    ROW(U64,         UINT,    "uint64",          "<u8", 64, 1, NOT_FLOAT),
    ROW(I64,         INT,     "int64",           "<i8", 64, 1, NOT_FLOAT),
    ROW(F64,         FLOAT,   "float64",         "<f8", 64, 1, 0, 52, 1023, TM_FLOAT_IEEE),
    ROW(C64,         COMPLEX, "complex64",       "<c8", 64, 1, NOT_FLOAT),
    ROW(F32,         FLOAT,   "float32",         "<f4", 32, 1, 0, 23, 127,  TM_FLOAT_IEEE),
    ROW(U32,         UINT,    "uint32",          "<u4", 32, 1, NOT_FLOAT),
    ROW(I32,         INT,     "int32",           "<i4", 32, 1, NOT_FLOAT),
    ROW(BF16,        FLOAT,   "bfloat16",        NULL,  16, 1, 2, 7,  127,  TM_FLOAT_IEEE),
    ROW(F16,         FLOAT,   "float16",         "<f2", 16, 1, 0, 10, 15,   TM_FLOAT_IEEE),
    ROW(U16,         UINT,    "uint16",          "<u2", 16, 1, NOT_FLOAT),
    ROW(I16,         INT,     "int16",           "<i2", 16, 1, NOT_FLOAT),
    ROW(F8_E5M2FNUZ, FLOAT,   "float8_e5m2fnuz", NULL,  8,  1, 6, 2,  16,   TM_FLOAT_FNUZ),
    ROW(F8_E4M3FNUZ, FLOAT,   "float8_e4m3fnuz", NULL,  8,  1, 5, 3,  8,    TM_FLOAT_FNUZ),
    ROW(F8_E8M0,     FLOAT,   "float8_e8m0fnu",  NULL,  8,  1, 7, 0,  127,  TM_FLOAT_EXPONENT),
    ROW(F8_E4M3,     FLOAT,   "float8_e4m3fn",   NULL,  8,  1, 3, 3,  7,    TM_FLOAT_FN),
    ROW(F8_E5M2,     FLOAT,   "float8_e5m2",     NULL,  8,  1, 4, 2,  15,   TM_FLOAT_IEEE),
    ROW(I8,          INT,     "int8",            "|i1", 8,  1, NOT_FLOAT),
    ROW(U8,          UINT,    "uint8",           "|u1", 8,  1, NOT_FLOAT),
    ROW(F6_E3M2,     OPAQUE,  "float6_e3m2fn",   NULL,  6,  4, NOT_FLOAT),
    ROW(F6_E2M3,     OPAQUE,  "float6_e2m3fn",   NULL,  6,  4, NOT_FLOAT),
    ROW(F4,          FLOAT,   "float4_e2m1fn",   NULL,  4,  2, 8, 1,  1,    TM_FLOAT_FINITE),
    ROW(BOOL,        BOOL,    "bool",            "|b1", 8,  1, NOT_FLOAT),
};
// clang-format on

const TmDtype *tm_dtype_named(const char *name)
{
    for (const TmDtype *type = tm_dtypes; type < tm_dtypes + TM_UNKNOWN; type++)
        if (name[0] == type->name[0] && strcmp(name, type->name) == 0)
            return type;
    return NULL;
}

static const TmDtype *intern_unknown(const char *name)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static GHashTable *types;

    pthread_mutex_lock(&lock);
    if (!types)
        types = g_hash_table_new(g_str_hash, g_str_equal);
    TmDtype *type = g_hash_table_lookup(types, name);
    if (!type && g_hash_table_size(types) < MAX_UNKNOWN_TYPES) {
        char *copy = g_strdup(name);
        type = g_new(TmDtype, 1);
        *type = (TmDtype){.id = TM_UNKNOWN, .kind = TM_KIND_OPAQUE, .name = copy, .group = 1};
        g_hash_table_insert(types, copy, type);
    }
    pthread_mutex_unlock(&lock);
    return type;
}

const TmDtype *tm_dtype_resolve(const char *name, GError **error)
{
    const char *bare = g_str_has_prefix(name, "torch.") ? name + strlen("torch.") : name;
    for (const TmDtype *type = tm_dtypes; type < tm_dtypes + TM_UNKNOWN; type++)
        if (!g_ascii_strcasecmp(bare, type->name) || !g_ascii_strcasecmp(bare, type->numpy_name))
            return type;

    if (!*name || strlen(name) > MAX_NAME) {
        tm_set_error(error, EINVAL, "the type name is empty or over the limit of %d bytes", MAX_NAME);
        return NULL;
    }
    const TmDtype *type = intern_unknown(name);
    if (!type)
        tm_set_error(error, EINVAL, "over the limit of %d unknown types", MAX_UNKNOWN_TYPES);
    return type;
}
