#include "format/numbers/products.h"
#include "io/lock.h"
#include "tensor/computed/adapted.h"

enum { WEIGHT, LEFT, RIGHT, INPUTS };
enum { SHELF_BYTES = 8 << 20, SHELF_LEAST = 4, LEFT_FLOATS = 256 * 1024 };

typedef struct {
    TmFormula base;
    TmShelf *shelf;
    GBytes *right; /* while it is on the shelf, whose lock guards it */
    size_t rank;
    size_t width;
    float scale;
    bool transposed;
} LowRank;

struct TmShelf {
    pthread_mutex_t lock;
    GQueue owners; /* of LowRank, the oldest first */
    size_t bytes;
};

TmShelf *tm_shelf_new(void)
{
    return g_memdup2(&(TmShelf){.lock = PTHREAD_MUTEX_INITIALIZER}, sizeof(TmShelf));
}

void tm_shelf_free(TmShelf *shelf)
{
    g_queue_clear(&shelf->owners);
    g_free(shelf);
}

static GBytes *take_from_shelf(LowRank *self)
{
    TM_HOLDING(&self->shelf->lock);
    return self->right ? g_bytes_ref(self->right) : NULL;
}

static void put_on_shelf(LowRank *self, GBytes *right)
{
    TmShelf *shelf = self->shelf;
    TM_HOLDING(&shelf->lock);
    if (self->right)
        return;
    self->right = g_bytes_ref(right);
    shelf->bytes += g_bytes_get_size(right);
    g_queue_push_tail(&shelf->owners, self);
    while (shelf->bytes > SHELF_BYTES && shelf->owners.length > SHELF_LEAST) {
        LowRank *oldest = g_queue_pop_head(&shelf->owners);
        shelf->bytes -= g_bytes_get_size(oldest->right);
        g_clear_pointer(&oldest->right, g_bytes_unref);
    }
}

static float *transposed(const float *in, size_t rows, size_t columns)
{
    float *out = g_new(float, rows *columns);
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            out[column * rows + row] = in[row * columns + column];
    return out;
}

/* Every row of the result needs all of it. */
static GBytes *right_of(LowRank *self, GError **error)
{
    GBytes *right = take_from_shelf(self);
    if (right)
        return right;
    size_t count = self->rank * self->width;
    g_autofree float *stored = g_new(float, count);
    if (!tm_formula_read(&self->base, RIGHT, stored, count, 0, error))
        return NULL;
    right = g_bytes_new_take(self->transposed ? transposed(stored, self->width, self->rank)
                                              : g_steal_pointer(&stored),
                             count * sizeof(float));
    put_on_shelf(self, right);
    return right;
}

static float *left_of(const LowRank *self, uint64_t first, size_t rows, GError **error)
{
    g_autofree float *stored = g_new(float, rows * self->rank);
    if (!self->transposed)
        return tm_formula_read(&self->base, LEFT, stored, rows * self->rank, first * self->rank, error)
                   ? g_steal_pointer(&stored)
                   : NULL;
    for (size_t k = 0; k < self->rank; k++)
        if (!tm_formula_read(&self->base, LEFT, stored + k * rows, rows,
                             k * self->base.inputs[WEIGHT].shape[0] + first, error))
            return NULL;
    return transposed(stored, self->rank, rows);
}

static bool compute(const TmFormula *formula, TmPortion batch, GError **error)
{
    LowRank *self = (LowRank *)formula;
    g_autoptr(GBytes) right = right_of(self, error);
    if (!right || !tm_formula_read(formula, WEIGHT, batch.out, batch.count, batch.first, error))
        return false;
    for (size_t done = 0, count = 0; done < batch.count; done += count) {
        size_t skip = (batch.first + done) % self->width;
        size_t rows = MIN((skip + batch.count - done - 1) / self->width, LEFT_FLOATS / self->rank) + 1;
        count = MIN(rows * self->width - skip, batch.count - done);
        g_autofree float *left = left_of(self, (batch.first + done) / self->width, rows, error);
        if (!left)
            return false;
        tm_add_product(
            &(TmProduct){left, g_bytes_get_data(right, NULL), self->rank, self->width, self->scale},
            batch.out + done, count, skip);
    }
    return true;
}

static void clear(TmFormula *formula)
{
    g_clear_pointer(&((LowRank *)formula)->right, g_bytes_unref);
}

TmTensor tm_add_low_rank(const TmTensor *weight, TmLowRank update)
{
    static const TmArithmetic arithmetic = {compute, .clear = clear, .batch = 1 << 20};
    LowRank *self = g_new(LowRank, 1);
    *self = (LowRank){.shelf = update.shelf,
                      .rank = update.down.shape[0],
                      .width = tm_tensor_elements(weight) / weight->shape[0],
                      .scale = update.scale,
                      .transposed = update.transposed};
    const TmTensor inputs[INPUTS] = {*weight, update.transposed ? update.down : update.up,
                                     update.transposed ? update.up : update.down};
    return tm_formula_tensor(&self->base, &arithmetic, inputs, INPUTS);
}
