#include "tensor/dlpack.h"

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

uint32_t tm_dlpack_of(const TmDtype *type)
{
    int code = code_of(type);
    return code < 0 ? 0 : (uint32_t)code | type->bits << 8 | type->group << 16;
}

const TmDtype *tm_dlpack_type(uint32_t dlpack)
{
    for (const TmDtype *type = tm_dtypes; dlpack && type < tm_dtypes + TM_UNKNOWN; type++)
        if (tm_dlpack_of(type) == dlpack)
            return type;
    return NULL;
}
