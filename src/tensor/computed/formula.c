#include "tensor/computed/formula.h"

#include "io/patience.h"
#include "io/workers.h"
#include "tensor/payload.h"

#include <string.h>

enum { PIECE = 64 * 1024 };

static bool ensure_studied(TmFormula *formula, GError **error)
{
    if (formula->studied)
        return true;
    if (!tm_patience_lock(&formula->lock, error))
        return false;
    bool ok = formula->studied || formula->arithmetic->study(formula, error);
    formula->studied = ok;
    pthread_mutex_unlock(&formula->lock);
    return ok;
}

static bool read_formula(const TmEncoding *self, G_GNUC_UNUSED const TmReading *reading, void *out,
                         size_t size, uint64_t offset, GError **error)
{
    TmFormula *formula = (TmFormula *)self;
    const TmArithmetic *arithmetic = formula->arithmetic;
    size_t count = size / sizeof(float);
    g_autofree float *room = g_new(float, MIN(count, arithmetic->batch) * arithmetic->rooms);
    bool ok = ensure_studied(formula, error);
    for (size_t done = 0; ok && done < count; done += arithmetic->batch)
        ok = arithmetic->compute(formula,
                                 (TmPortion){(TmLooseFloat *)out + done, offset / sizeof(float) + done,
                                             MIN(count - done, arithmetic->batch), room},
                                 error);
    return ok;
}

static void clear_formula(TmEncoding *self)
{
    TmFormula *formula = (TmFormula *)self;
    if (formula->arithmetic->clear)
        formula->arithmetic->clear(formula);
    g_free(formula->inputs);
}

static void inherit_pace(TmEncoding *encoding, const TmTensor *input)
{
    for (const TmEncoding *inner = input->encoding; inner; inner = inner->inner) {
        encoding->scattered |= inner->scattered;
        encoding->serial |= inner->serial;
    }
}

TmTensor tm_formula_tensor(TmFormula *formula, const TmArithmetic *arithmetic, const TmTensor *inputs,
                           size_t count)
{
    *formula = (TmFormula){{.read = read_formula, .clear = clear_formula},
                           arithmetic,
                           g_memdup2(inputs, count * sizeof *inputs),
                           count,
                           !arithmetic->study,
                           PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < count; i++)
        inherit_pace(&formula->base, &inputs[i]);
    TmTensor tensor = *inputs;
    tensor.dtype = TM_TYPE(F32);
    tensor.size = tm_tensor_elements(inputs) * sizeof(float);
    tensor.encoding = &formula->base;
    return tensor;
}

bool tm_formula_read(const TmFormula *formula, size_t input, TmLooseFloat *out, size_t count, uint64_t first,
                     GError **error)
{
    return tm_payload_read(&formula->inputs[input], TM_TYPE(F32), out, count * sizeof(float),
                           first * sizeof(float), error);
}

typedef struct {
    const TmFormula *formula;
    TmPass pass;
    uint64_t elements;
    size_t step;
    bool enough;
} Passing;

static TmStudied piece_in(const Passing *passing, uint64_t index, void *room)
{
    float *a = room;
    uint64_t first = index * passing->step;
    return (TmStudied){a, a + passing->step, first, MIN(passing->elements - first, passing->step),
                       a + 2 * passing->step};
}

static bool see_piece(uint64_t index, void *room, void *data, GError **error)
{
    const Passing *passing = data;
    const TmPass *pass = &passing->pass;
    TmStudied piece = piece_in(passing, index, room);
    if (!tm_patience_lasts(error) ||
        !tm_formula_read(passing->formula, pass->a, piece.a, piece.count, piece.first, error) ||
        (pass->b != pass->a &&
         !tm_formula_read(passing->formula, pass->b, piece.b, piece.count, piece.first, error)))
        return false;
    memset(piece.result, 0, pass->result_size);
    if (pass->see)
        pass->see(piece, pass->data);
    return true;
}

static bool gather_piece(uint64_t index, void *room, void *data, G_GNUC_UNUSED GError **error)
{
    Passing *passing = data;
    passing->enough = !passing->pass.gather(piece_in(passing, index, room), passing->pass.data);
    return !passing->enough;
}

bool tm_formula_pass(const TmFormula *formula, TmPass pass, GError **error)
{
    uint64_t elements = tm_tensor_elements(&formula->inputs[pass.a]);
    Passing passing = {formula, pass, elements, .step = CLAMP(elements, 1, PIECE)};
    TmWork work = {(elements + passing.step - 1) / passing.step,
                   2 * passing.step * sizeof(float) + pass.result_size,
                   see_piece,
                   gather_piece,
                   &passing,
                   formula->base.serial};
    return tm_work(&work, error) || passing.enough;
}

typedef struct {
    TmEncoding base;
    TmTensor computed;
} Rounded;

static bool read_rounded(const TmEncoding *self, const TmReading *reading, void *out, size_t size,
                         uint64_t offset, GError **error)
{
    const TmTensor *tensor = reading->tensor;
    g_autoptr(GError) why = NULL;
    if (tm_payload_read(&((const Rounded *)self)->computed, tensor->dtype, out, size, offset, &why))
        return true;
    /* No --cast of the result would help. */
    return why->code == ERANGE
               ? tm_fail(
                     error, EIO,
                     "tensor '%.200s': in the computed result, %s; convert the sources to a wider type first",
                     tensor->name, why->message)
               : tm_fail(error, why->code, "%s", why->message);
}

TmTensor tm_rounded(const TmTensor *computed, const TmTensor *like)
{
    TmTensor tensor = *like;
    tensor.shape = computed->shape;
    tensor.rank = computed->rank;
    tensor.size = tm_payload_size(computed, like->dtype);
    tensor.encoding = g_memdup2(&(Rounded){{.read = read_rounded}, *computed}, sizeof(Rounded));
    inherit_pace(tensor.encoding, computed);
    return tensor;
}
