#include "tensor/computed/adapted.h"

#include <math.h>

enum { WEIGHT, LENGTHS, INPUTS };
enum { LANES = 8 };

typedef struct {
    TmFormula base;
    size_t width;
    bool columns;
    double *squares; /* during the study */
    float *factors;
} Lengths;

TM_VECTORISED(sum_squares, (const float *values, size_t count, double *sum), (values, count, sum))
{
    double sums[LANES] = {0};
    size_t done = 0;
    for (; done + LANES <= count; done += LANES)
#pragma GCC unroll 1
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += (double)values[done + lane] * values[done + lane];
    for (; done < count; done++)
        *sum += (double)values[done] * values[done];
    for (size_t lane = 0; lane < LANES; lane++)
        *sum += sums[lane];
}

static bool gather(TmStudied piece, void *data)
{
    const Lengths *self = data;
    for (size_t done = 0, run = 0; done < piece.count; done += run) {
        size_t column = (piece.first + done) % self->width;
        const float *values = piece.a + done;
        run = MIN(self->width - column, piece.count - done);
        for (size_t i = 0; self->columns && i < run; i++)
            self->squares[column + i] += (double)values[i] * values[i];
        if (!self->columns)
            sum_squares(values, run, &self->squares[(piece.first + done) / self->width]);
    }
    return true;
}

static bool study(TmFormula *formula, GError **error)
{
    Lengths *self = (Lengths *)formula;
    size_t count = tm_tensor_elements(&formula->inputs[LENGTHS]);
    g_autofree double *squares = self->squares = g_new0(double, count);
    g_autofree float *factors = g_new(float, count);
    if (!tm_formula_read(formula, LENGTHS, factors, count, 0, error) ||
        !tm_formula_pass(formula, (TmPass){WEIGHT, WEIGHT, .gather = gather, .data = self}, error))
        return false;
    for (size_t i = 0; i < count; i++)
        factors[i] = squares[i] == 0 ? 0 : (float)(factors[i] / sqrt(squares[i]));
    self->factors = g_steal_pointer(&factors);
    return true;
}

static bool compute(const TmFormula *formula, TmPortion batch, GError **error)
{
    const Lengths *self = (const Lengths *)formula;
    if (!tm_formula_read(formula, WEIGHT, batch.out, batch.count, batch.first, error))
        return false;
    for (size_t done = 0, run = 0; done < batch.count; done += run) {
        size_t column = (batch.first + done) % self->width;
        const float *factors = self->factors + (self->columns ? column : (batch.first + done) / self->width);
        const float first = *factors;
        run = MIN(self->width - column, batch.count - done);
        for (size_t i = 0; i < run; i++)
            batch.out[done + i] *= self->columns ? factors[i] : first;
    }
    return true;
}

static void clear(TmFormula *formula)
{
    g_free(((Lengths *)formula)->factors);
}

TmTensor tm_set_lengths(const TmTensor *weight, const TmTensor *lengths, bool columns)
{
    static const TmArithmetic arithmetic = {compute, study, clear, .batch = 1 << 20};
    Lengths *self = g_new(Lengths, 1);
    *self = (Lengths){.width = tm_tensor_elements(weight) / weight->shape[0], .columns = columns};
    return tm_formula_tensor(&self->base, &arithmetic, (TmTensor[]){*weight, *lengths}, INPUTS);
}
