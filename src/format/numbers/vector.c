#include "format/numbers/vector.h"

#include <stdlib.h>

static bool has_vectors;

#ifdef __x86_64__
#include <cpuid.h>

static __attribute__((constructor)) void detect(void)
{
    unsigned unused = 0;
    unsigned features = 0;
    __builtin_cpu_init();
    has_vectors = __builtin_cpu_supports("avx2") && __get_cpuid(1, &unused, &unused, &features, &unused) &&
                  (features & bit_F16C) && !getenv("TENSORMOUNT_PORTABLE");
}
#endif

bool tm_has_vectors(void)
{
    return has_vectors;
}
