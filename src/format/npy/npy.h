/* The .npy header: writing it for a stored tensor, and reading one that a user wrote. */
#pragma once

#include "format/tensor.h"

#define TM_NPY_MAGIC "\x93NUMPY"
#define TM_NPY_UNKNOWN_FIELD "safetensors:"

enum {
    TM_NPY_MAGIC_SIZE = sizeof TM_NPY_MAGIC - 1,
    TM_NPY_MIN_ALIGN = 64,
    TM_NPY_MAX_ALIGN = 65536,
    TM_NPY_MAX_RANK = 64,
    TM_NPY_MAX_DESCR = 2047,
    TM_NPY_MAX_TEXT = 65536,
    TM_NPY_MAX_HEADER = 12 + TM_NPY_MAX_TEXT,
};

/* How tensors are shown. */
typedef struct {
    bool raw;
    unsigned align; /* of the payload; 0 means NumPy's own 64 */
} TmNpyStyle;

static inline bool tm_npy_widens(const TmDtype *type, const TmNpyStyle *style)
{
    return type->mark && !style->raw;
}

GString *tm_npy_header(const TmTensor *tensor, const TmNpyStyle *style);

typedef struct {
    const uint64_t *leading; /* all dimensions but the last */
    size_t rank;
    uint64_t last;
} TmNpyShape;

/* The type and the shape of a tensor that is not widened. The type is a code such as <f4, or a list. */
char *tm_npy_descr(const TmTensor *tensor);
TmNpyShape tm_npy_shape(const TmTensor *tensor);

/* A header for any such type of at most TM_NPY_MAX_DESCR bytes, and a rank within the limit. */
GString *tm_npy_header_of(const char *descr, const uint64_t *shape, size_t rank);

typedef enum {
    TM_NPY_TYPED,
    TM_NPY_BYTES,     /* |V1: U8, but ambiguous over an 8-bit float */
    TM_NPY_AMBIGUOUS, /* <V1 */
} TmNpyTyping;

typedef struct {
    TmTensor tensor;     /* owns its shape; the offset is the header's size */
    const TmDtype *mark; /* the type that the blank mark names, or NULL */
    TmNpyTyping typing;
    bool fortran; /* and it differs from C order */
    bool big_endian;
} TmNpy;

typedef enum {
    TM_NPY_OK,
    TM_NPY_SHORT, /* a good beginning, but the header is not all there */
    TM_NPY_BAD,   /* sets the error */
} TmNpyResult;

TmNpyResult tm_npy_parse(const char *data, size_t size, TmNpy *npy, GError **error);

/* Fails if its type is ambiguous, given the type of the tensor that it replaces (or NULL). */
bool tm_npy_check_type(const TmNpy *npy, const TmDtype *replaces, GError **error);

/* Fails unless a file of this size holds exactly the header and the payload. */
bool tm_npy_check_size(const TmNpy *npy, uint64_t file_size, GError **error);

void tm_npy_clear(TmNpy *npy);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmNpy, tm_npy_clear)
