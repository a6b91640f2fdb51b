#include "tensor/dlpack.h"

enum { CPU = 1 };

typedef struct Managed Managed;

typedef struct {
    TmDlTensor tensor;
    void *context;
    void (*deleter)(Managed *self);
} Unversioned;

typedef struct {
    uint32_t major;
    uint32_t minor;
    void *context;
    void (*deleter)(Managed *self);
    uint64_t flags;
    TmDlTensor tensor;
} Versioned;

struct Managed {
    union {
        Unversioned unversioned;
        Versioned versioned;
    };
    GDestroyNotify release;
    void *owner;
    uint64_t numbers[]; /* the shape, then the strides */
};

static int code_of(const TmDtype *type)
{
    static const uint8_t special[TM_UNKNOWN + 1] = {
        [TM_BF16] = 4,     [TM_F8_E4M3] = 10,     [TM_F8_E4M3FNUZ] = 11, [TM_F8_E5M2] = 12,
        [TM_F8_E8M0] = 14, [TM_F8_E5M2FNUZ] = 13, [TM_F4] = 17,
    };
    static const int by_kind[] = {
        [TM_KIND_OPAQUE] = -1, [TM_KIND_INT] = 0,     [TM_KIND_UINT] = 1,
        [TM_KIND_FLOAT] = 2,   [TM_KIND_COMPLEX] = 5, [TM_KIND_BOOL] = 6,
    };
    return special[type->id] ? special[type->id] : by_kind[type->kind];
}

/* 0 if it has none. */
static uint32_t type_of(const TmDtype *type)
{
    int code = code_of(type);
    return code < 0 ? 0 : (uint32_t)code | type->bits << 8 | type->group << 16;
}

bool tm_dlpack_check(const TmArray *array, GError **error)
{
    const TmTensor *tensor = &array->tensor;
    if (!type_of(array->type))
        return tm_fail(error, ENOTSUP, "DLPack has no type for %s", array->type->name);
    return array->type->group == 1 || tensor->shape[tensor->rank - 1] % array->type->group == 0 ||
           tm_fail(error, ENOTSUP, "DLPack cannot describe rows of %s that end within a byte",
                   array->type->name);
}

static void delete_managed(Managed *managed)
{
    managed->release(managed->owner);
    g_free(managed);
}

void *tm_dlpack_wrap(const TmArray *array, void *data, bool versioned, GDestroyNotify release, void *owner)
{
    Managed *managed = g_malloc(sizeof *managed + 2 * array->rank * sizeof(uint64_t));
    uint64_t *shape = managed->numbers;
    uint64_t *strides = shape + array->rank;
    uint64_t stride = 1;
    for (size_t axis = array->rank; axis-- > 0; stride *= MAX(shape[axis], 1)) {
        shape[axis] = array->shape[axis];
        strides[axis] = stride;
    }
    const TmDlTensor tensor = {
        data, CPU, 0, (int32_t)array->rank, type_of(array->type), shape, .strides = (int64_t *)strides};
    if (versioned)
        managed->versioned = (Versioned){1, 1, .deleter = delete_managed, .tensor = tensor};
    else
        managed->unversioned = (Unversioned){tensor, .deleter = delete_managed};
    managed->release = release;
    managed->owner = owner;
    return managed;
}

const TmDtype *tm_dlpack_read(const TmDlTensor *tensor, int64_t *strides, GError **error)
{
    const TmDtype *type = tm_dtypes;
    while (type < tm_dtypes + TM_UNKNOWN && !(tensor->type && type_of(type) == tensor->type))
        type++;
    bool ok =
        (tensor->device == CPU || tm_fail(error, EINVAL, "it is on another device; move it to the CPU")) &&
        (type < tm_dtypes + TM_UNKNOWN ||
         tm_fail(error, EINVAL, "SafeTensors cannot store DLPack's type %u of %u bits", tensor->type & 0xFF,
                 tensor->type >> 8 & 0xFF)) &&
        ((uint32_t)tensor->rank <= TM_NPY_MAX_RANK ||
         tm_fail(error, EINVAL, "its rank is over the limit of %d", TM_NPY_MAX_RANK));
    for (int32_t axis = 0; ok && tensor->strides && axis < tensor->rank; axis++)
        ok = !__builtin_mul_overflow(tensor->strides[axis], tm_dtype_group_bytes(type), &strides[axis]) ||
             tm_fail(error, EINVAL, "a stride overflows");
    return ok ? type : NULL;
}
