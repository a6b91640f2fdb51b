#include "format/numbers/products.h"

typedef float __attribute__((vector_size(32), aligned(1), may_alias)) Eight;

/* Eight sums fill half the registers, and hide the latency of an addition. */
enum { LANES = 8, ROWS = 4, VECTORS = 2, COLUMNS = VECTORS * LANES };

TM_VECTORISED(blend,
              (TmLooseFloat *restrict out, float keep, const float *restrict in, float weight, size_t count),
              (out, keep, in, weight, count))
{
    for (size_t i = 0; i < count; i++)
        out[i] = out[i] * keep + in[i] * weight;
}

void tm_blend(TmLooseFloat *out, float keep, const float *in, float weight, size_t count)
{
    blend(out, keep, in, weight, count);
}

TM_INLINE void add_block(TmProduct p, TmLooseFloat *out, size_t rows, size_t column)
{
    Eight sums[ROWS][VECTORS] = {0};
    for (size_t k = 0; k < p.rank; k++) {
        const Eight *right = (const Eight *)(p.right + k * p.width + column);
        for (size_t row = 0; row < rows; row++)
            for (size_t v = 0; v < VECTORS; v++)
                sums[row][v] += right[v] * p.left[row * p.rank + k];
    }
    for (size_t row = 0; row < rows; row++)
        for (size_t v = 0; v < VECTORS; v++)
            ((Eight *)(out + row * p.width))[v] += sums[row][v] * p.scale;
}

/* `out` is at the first row's column `start`. */
TM_INLINE void add_rows(TmProduct p, TmLooseFloat *out, size_t rows, size_t start, size_t end)
{
    size_t column = start;
    for (; column + COLUMNS <= end; column += COLUMNS)
        add_block(p, out + (column - start), rows, column);
    for (; column < end; column++)
        for (size_t row = 0; row < rows; row++) {
            float sum = 0;
            for (size_t k = 0; k < p.rank; k++)
                sum += p.right[k * p.width + column] * p.left[row * p.rank + k];
            out[row * p.width + column - start] += sum * p.scale;
        }
}

TM_VECTORISED(add_product, (TmProduct p, TmLooseFloat *out, size_t count, size_t skip), (p, out, count, skip))
{
    for (size_t done = 0; done < count; skip = 0) {
        if (skip == 0 && count - done >= ROWS * p.width) {
            add_rows(p, out + done, ROWS, 0, p.width);
            done += ROWS * p.width;
            p.left += ROWS * p.rank;
            continue;
        }
        size_t end = count - done < p.width - skip ? skip + count - done : p.width;
        add_rows(p, out + done, 1, skip, end);
        done += end - skip;
        p.left += p.rank;
    }
}

void tm_add_product(const TmProduct *product, TmLooseFloat *out, size_t count, size_t skip)
{
    add_product(*product, out, count, skip);
}
