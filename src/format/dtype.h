/* The one table of element types. Types are compared by pointer. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* In the order in which the safetensors library lays tensors out. */
typedef enum {
    TM_U64,
    TM_I64,
    TM_F64,
    TM_C64,
    TM_F32,
    TM_U32,
    TM_I32,
    TM_BF16,
    TM_F16,
    TM_U16,
    TM_I16,
    TM_F8_E5M2FNUZ,
    TM_F8_E4M3FNUZ,
    TM_F8_E8M0,
    TM_F8_E4M3,
    TM_F8_E5M2,
    TM_I8,
    TM_U8,
    TM_F6_E3M2,
    TM_F6_E2M3,
    TM_F4,
    TM_BOOL,
    TM_UNKNOWN,
} TmTypeId;

typedef enum {
    TM_KIND_OPAQUE, /* bytes whose values we cannot read */
    TM_KIND_BOOL,
    TM_KIND_UINT,
    TM_KIND_INT,
    TM_KIND_FLOAT,
    TM_KIND_COMPLEX,
} TmKind;

/* How a float type spends its extreme bit patterns. */
typedef enum {
    TM_FLOAT_IEEE,     /* the top exponent holds infinities and NaNs */
    TM_FLOAT_FN,       /* no infinity; all ones is NaN */
    TM_FLOAT_FNUZ,     /* no infinity; negative zero is NaN */
    TM_FLOAT_FINITE,   /* every pattern is a number */
    TM_FLOAT_EXPONENT, /* no sign, no mantissa, no zero; all ones is NaN */
} TmFloatStyle;

typedef struct {
    TmTypeId id;
    TmKind kind;
    const char *name;       /* in a SafeTensors header */
    const char *numpy_name; /* in NumPy or ml_dtypes */
    const char *descr;      /* in a .npy header; NULL if NumPy lacks the type */
    unsigned bits;          /* 0 for an unknown type */
    unsigned group;         /* the fewest elements that fill whole bytes */
    unsigned mark;          /* blanks that mark a widened file; 0 if the type is not widened */
    unsigned mantissa;
    int bias;
    TmFloatStyle style;
} TmDtype;

extern const TmDtype tm_dtypes[TM_UNKNOWN];

#define TM_TYPE(id) (&tm_dtypes[TM_##id])

/* The type of exactly this SafeTensors name, or NULL. */
const TmDtype *tm_dtype_named(const char *name);

/* Also accepts other spellings (f32, bfloat16, torch.int8), and makes up an opaque type for a
 * name that is none of these. Such a type lasts as long as the process. */
const TmDtype *tm_dtype_resolve(const char *name, GError **error);

/* Whether --cast applies: F64, F32, F16 and BF16. */
static inline bool tm_dtype_castable(const TmDtype *type)
{
    return type->kind == TM_KIND_FLOAT && type->bits >= 16;
}

/* The bytes of one group, which is one item of the raw form. */
static inline unsigned tm_dtype_group_bytes(const TmDtype *type)
{
    return MAX(type->bits * type->group / 8, 1);
}
