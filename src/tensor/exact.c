#include "tensor/exact.h"

#include "format/numbers/convert.h"
#include "tensor/payload.h"

#include <math.h>

enum { BATCH = 1024 };

typedef struct {
    const TmDtype *from;
    const TmDtype *type;
    bool exact;
    TmProgress *progress;
} Trial;

static bool holds_floats(const TmDtype *type, const double *values, size_t count)
{
    double narrow[BATCH];
    double again[BATCH];
    if (tm_convert(TM_TYPE(F64), values, type, narrow, count))
        return false;
    tm_decode(type, narrow, again, count);
    for (size_t i = 0; i < count; i++)
        if (again[i] != values[i] && !(isnan(again[i]) && isnan(values[i])))
            return false;
    return true;
}

static bool holds_integers(const TmDtype *type, const double *values, size_t count)
{
    double end = ldexp(1, (int)type->bits - (type->kind == TM_KIND_INT));
    double least = type->kind == TM_KIND_INT ? -end : 0;
    for (size_t i = 0; i < count; i++)
        if (!(values[i] >= least && values[i] < end && values[i] == floor(values[i])))
            return false;
    return true;
}

static bool holds(const TmDtype *type, const TmDtype *from, const char *stored, size_t count)
{
    if (from->id == TM_F32 && type->kind == TM_KIND_FLOAT && type->bits <= 16)
        return tm_narrows_exactly(type, stored, count);
    for (size_t done = 0; done < count; done += BATCH) {
        double values[BATCH];
        size_t batch = MIN(count - done, BATCH);
        tm_decode(from, stored + done * from->bits / 8, values, batch);
        if (!(type->kind == TM_KIND_FLOAT ? holds_floats : holds_integers)(type, values, batch))
            return false;
    }
    return true;
}

static bool try_piece(const void *stored, size_t size, G_GNUC_UNUSED uint64_t offset, void *data,
                      GError **error)
{
    Trial *trial = data;
    trial->exact = holds(trial->type, trial->from, stored, size * 8 / trial->from->bits);
    return trial->exact && tm_progress_add(trial->progress, 0, error);
}

static bool is_real(const TmDtype *type)
{
    return type->kind != TM_KIND_OPAQUE && type->kind != TM_KIND_COMPLEX;
}

bool tm_holds_exactly(const TmDtype *type, const TmTensor *tensor, TmExactness *known, bool *exact,
                      TmProgress *progress, GError **error)
{
    *exact = tensor->dtype == type;
    if (*exact || !is_real(type) || !is_real(tensor->dtype) ||
        (type->kind == TM_KIND_FLOAT && !tm_payload_fits(tensor, type)))
        return true;
    if (known && known->tried >> type->id & 1) {
        *exact = tm_known_exact(known, type);
        return true;
    }
    Trial trial = {tensor->dtype, type, true, progress};
    if (!tm_payload_scan(tensor, tensor->dtype, &(TmScan){.take = try_piece, .data = &trial}, error) &&
        trial.exact)
        return false;
    *exact = trial.exact;
    if (known) {
        known->exact |= (unsigned)trial.exact << type->id;
        known->tried |= 1U << type->id;
    }
    return true;
}
