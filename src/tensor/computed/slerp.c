#include "format/numbers/products.h"
#include "tensor/computed/merges.h"

#include <math.h>

#define NEARLY_PARALLEL 0.9995
#define NO_LENGTH 1e-8

enum { LANES = 8 };

typedef struct {
    TmFormula base;
    double t;
    float shares[2];
} Slerp;

typedef struct {
    double aa;
    double bb;
    double ab;
} Dots;

TM_VECTORISED(find_dots, (const float *a, const float *b, size_t count, Dots *dots), (a, b, count, dots))
{
    double aa[LANES] = {0};
    double bb[LANES] = {0};
    double ab[LANES] = {0};
    size_t done = 0;
    for (; done + LANES <= count; done += LANES)
#pragma GCC unroll 1
        for (size_t lane = 0; lane < LANES; lane++) {
            double x = a[done + lane];
            double y = b[done + lane];
            aa[lane] += x * x;
            bb[lane] += y * y;
            ab[lane] += x * y;
        }
    for (; done < count; done++) {
        aa[0] += (double)a[done] * a[done];
        bb[0] += (double)b[done] * b[done];
        ab[0] += (double)a[done] * b[done];
    }
    for (size_t lane = 0; lane < LANES; lane++)
        *dots = (Dots){dots->aa + aa[lane], dots->bb + bb[lane], dots->ab + ab[lane]};
}

static void see(TmStudied piece, G_GNUC_UNUSED const void *data)
{
    find_dots(piece.a, piece.b, piece.count, piece.result);
}

static bool gather(TmStudied piece, void *data)
{
    Dots *all = data;
    const Dots *own = piece.result;
    *all = (Dots){all->aa + own->aa, all->bb + own->bb, all->ab + own->ab};
    return true;
}

static double length_of(double square)
{
    return sqrt(square) > NO_LENGTH ? sqrt(square) : 1;
}

static bool study(TmFormula *self, GError **error)
{
    Slerp *slerp = (Slerp *)self;
    Dots dots = {0};
    if (!tm_formula_pass(self, (TmPass){0, 1, sizeof dots, see, gather, &dots}, error))
        return false;
    double cosine = dots.ab / length_of(dots.aa) / length_of(dots.bb);
    double angle = acos(cosine);
    for (size_t i = 0; i < 2; i++) {
        double part = i ? slerp->t : 1 - slerp->t;
        slerp->shares[i] = (float)(fabs(cosine) <= NEARLY_PARALLEL ? sin(part * angle) / sin(angle) : part);
    }
    return true;
}

static bool compute(const TmFormula *self, TmPortion batch, GError **error)
{
    const float *shares = ((const Slerp *)self)->shares;
    if (!tm_formula_read(self, 0, batch.out, batch.count, batch.first, error) ||
        !tm_formula_read(self, 1, batch.room, batch.count, batch.first, error))
        return false;
    tm_blend(batch.out, shares[0], batch.room, shares[1], batch.count);
    return true;
}

TmTensor tm_merge_slerp(TmMerging merging)
{
    static const TmArithmetic arithmetic = {compute, study, .batch = 32768, .rooms = 1};
    if (*merging.weights == 0 || *merging.weights == 1) {
        static const double one = 1;
        return tm_merge_linear((TmMerging){merging.inputs + (*merging.weights == 1), 1, .weights = &one});
    }
    Slerp *slerp = g_new0(Slerp, 1);
    slerp->t = *merging.weights;
    return tm_formula_tensor(&slerp->base, &arithmetic, merging.inputs, merging.count);
}
