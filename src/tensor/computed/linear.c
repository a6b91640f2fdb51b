#include "format/numbers/products.h"
#include "tensor/computed/merges.h"

typedef struct {
    TmFormula base;
    const double *weights;
} Linear;

static bool compute(const TmFormula *self, TmPortion batch, GError **error)
{
    const double *weights = ((const Linear *)self)->weights;
    double total = 0;
    for (size_t i = 0; i < self->count; i++)
        total += weights[i];
    /* The first needs no pass of its own: the second blends it in. */
    float keep = 0;
    for (size_t i = 0, used = 0; i < self->count; i++) {
        float share = (float)(weights[i] / total);
        if (share == 0)
            continue;
        if (!tm_formula_read(self, i, used ? batch.room : batch.out, batch.count, batch.first, error))
            return false;
        if (used)
            tm_blend(batch.out, keep, batch.room, share, batch.count);
        keep = used++ ? 1 : share;
    }
    return true;
}

TmTensor tm_merge_linear(TmMerging merging)
{
    static const TmArithmetic arithmetic = {compute, .batch = 32768, .rooms = 1};
    Linear *linear = g_new0(Linear, 1);
    linear->weights = merging.weights;
    return tm_formula_tensor(&linear->base, &arithmetic, merging.inputs, merging.count);
}
