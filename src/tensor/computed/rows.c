#include "tensor/computed/adapted.h"

enum { WEIGHT, ROWS, INPUTS };

typedef struct {
    TmFormula base;
    uint64_t indexes[];
} Rows;

static bool compute(const TmFormula *self, TmPortion batch, GError **error)
{
    uint64_t width = self->inputs[ROWS].shape[1];
    bool ok = tm_formula_read(self, WEIGHT, batch.out, batch.count, batch.first, error);
    for (uint64_t row = 0; ok && row < self->inputs[ROWS].shape[0]; row++) {
        uint64_t place = ((const Rows *)self)->indexes[row] * width;
        uint64_t start = MAX(place, batch.first);
        uint64_t end = MIN(place + width, batch.first + batch.count);
        ok = start >= end || tm_formula_read(self, ROWS, batch.out + (start - batch.first), end - start,
                                             row * width + start - place, error);
    }
    return ok;
}

TmTensor tm_replace_rows(const TmTensor *weight, const TmTensor *rows, const uint64_t *indexes)
{
    static const TmArithmetic arithmetic = {compute, .batch = 1 << 20};
    Rows *self = g_malloc(sizeof(Rows) + rows->shape[0] * sizeof(uint64_t));
    for (uint64_t row = 0; row < rows->shape[0]; row++)
        self->indexes[row] = indexes[row];
    return tm_formula_tensor(&self->base, &arithmetic, (TmTensor[]){*weight, *rows}, INPUTS);
}
