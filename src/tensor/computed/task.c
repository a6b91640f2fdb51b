#include "format/numbers/products.h"
#include "tensor/computed/merges.h"

#include <string.h>

typedef struct {
    TmFormula base;
    const double *weights;
} Task;

TM_VECTORISED(subtract, (float *restrict x, const TmLooseFloat *restrict base, size_t count),
              (x, base, count))
{
    for (size_t i = 0; i < count; i++)
        x[i] = tm_float_of(tm_bits_of(x[i] - base[i]) & -(uint32_t)(x[i] != base[i]));
}

void tm_subtract_base(float *x, const TmLooseFloat *base, size_t count)
{
    subtract(x, base, count);
}

static bool compute(const TmFormula *self, TmPortion batch, GError **error)
{
    float *sum = memset(batch.room, 0, batch.count * sizeof(float));
    float *own = sum + batch.count;
    if (!tm_formula_read(self, 0, batch.out, batch.count, batch.first, error))
        return false;
    for (size_t i = 1; i < self->count; i++) {
        if (!tm_formula_read(self, i, own, batch.count, batch.first, error))
            return false;
        subtract(own, batch.out, batch.count);
        tm_blend(sum, 1, own, (float)((const Task *)self)->weights[i - 1], batch.count);
    }
    tm_blend(batch.out, 1, sum, 1, batch.count);
    return true;
}

TmTensor tm_merge_task(TmMerging merging)
{
    static const TmArithmetic arithmetic = {compute, .batch = 32768, .rooms = 2};
    Task *task = g_new0(Task, 1);
    task->weights = merging.weights;
    return tm_formula_tensor(&task->base, &arithmetic, merging.inputs, merging.count);
}
