#include "format/numbers/products.h"
#include "tensor/computed/adapted.h"

typedef struct {
    TmFormula base;
    float scale;
} Bias;

static bool compute(const TmFormula *self, TmPortion batch, GError **error)
{
    if (!tm_formula_read(self, 0, batch.out, batch.count, batch.first, error) ||
        !tm_formula_read(self, 1, batch.room, batch.count, batch.first, error))
        return false;
    tm_blend(batch.out, 1, batch.room, ((const Bias *)self)->scale, batch.count);
    return true;
}

TmTensor tm_add_scaled(const TmTensor *bias, const TmTensor *more, float scale)
{
    static const TmArithmetic arithmetic = {compute, .batch = 32768, .rooms = 1};
    Bias *self = g_new(Bias, 1);
    self->scale = scale;
    return tm_formula_tensor(&self->base, &arithmetic, (TmTensor[]){*bias, *more}, 2);
}
