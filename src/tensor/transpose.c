/* The tensor is cut into boxes, called tiles, that are long along the first axes (where the input
 * is contiguous) and along the last axes (where the output is). So both sides move in long runs
 * whatever the shape. */
#include "tensor/transpose.h"

#include "format/npy/npy.h"

#include <string.h>

enum {
    BLOCK = 16,
    /* Short writes cost more than short reads, so output runs are made this much longer. */
    OUTPUT_BIAS = 4,
};

typedef uint64_t Dims[TM_NPY_MAX_RANK];

typedef struct {
    int rank; /* of the axes longer than 1 */
    size_t width;
    Dims shape;
    Dims extent; /* of a full tile */
    Dims origin; /* of this tile */
    Dims size;   /* of this tile */
} Tiling;

/* Grows the extents, from one end of the shape, until they make runs of about `run` elements. */
static void grow(const Tiling *tiling, uint64_t *extent, uint64_t run, int axis, int step)
{
    for (; axis >= 0 && axis < tiling->rank && run > 1; axis += step) {
        uint64_t length = MIN(tiling->shape[axis], run);
        if (length < tiling->shape[axis])
            length &= ~UINT64_C(1);
        extent[axis] = MAX(extent[axis], length);
        run /= length;
    }
}

static uint64_t volume(const uint64_t *dims, int rank)
{
    uint64_t product = 1;
    for (int axis = 0; axis < rank; axis++)
        product *= dims[axis];
    return product;
}

static void choose_extent(Tiling *tiling, uint64_t budget)
{
    for (uint64_t run = 1; run <= budget; run *= 2) {
        Dims extent = {0};
        for (int axis = 0; axis < tiling->rank; axis++)
            extent[axis] = 1;
        grow(tiling, extent, run, 0, 1);
        grow(tiling, extent, run * OUTPUT_BIAS, tiling->rank - 1, -1);
        if (run > 1 && volume(extent, tiling->rank) > budget)
            return;
        memcpy(tiling->extent, extent, sizeof extent);
    }
}

/* The position of `index` in an array of `dims`, with the fastest axis first or last. */
static uint64_t position(const uint64_t *index, const uint64_t *dims, int rank, bool fortran)
{
    uint64_t at = 0;
    for (int i = 0; i < rank; i++) {
        int axis = fortran ? rank - 1 - i : i;
        at = at * dims[axis] + index[axis];
    }
    return at;
}

/* Where the tile's element number `at` lies in the whole tensor, both in one order. */
static uint64_t locate(const Tiling *tiling, uint64_t at, bool fortran)
{
    Dims index = {0};
    for (int i = 0; i < tiling->rank; i++) {
        int axis = fortran ? i : tiling->rank - 1 - i;
        index[axis] = tiling->origin[axis] + at % tiling->size[axis];
        at /= tiling->size[axis];
    }
    return position(index, tiling->shape, tiling->rank, fortran);
}

/* How many elements of the tile are neighbours in the whole tensor too. */
static uint64_t run_length(const Tiling *tiling, bool fortran)
{
    uint64_t run = 1;
    for (int i = 0; i < tiling->rank; i++) {
        int axis = fortran ? i : tiling->rank - 1 - i;
        run *= tiling->size[axis];
        if (tiling->size[axis] < tiling->shape[axis])
            break;
    }
    return run;
}

typedef struct {
    size_t rows;
    size_t columns;
    size_t in_stride;
    size_t out_stride;
} Plane;

/* Inlined with a constant width, so that each memcpy is one move. */
static inline __attribute__((always_inline)) void flip_plane(const char *restrict in, char *restrict out,
                                                             Plane plane, size_t width)
{
    for (size_t top = 0; top < plane.rows; top += BLOCK) {
        size_t rows = MIN(BLOCK, plane.rows - top);
        for (size_t left = 0; left < plane.columns; left += BLOCK) {
            size_t columns = MIN(BLOCK, plane.columns - left);
            /* Strides that are powers of two share cache sets, so each line is touched only once. */
            char block[sizeof(uint64_t) * BLOCK * BLOCK];
            for (size_t column = 0; column < columns; column++)
                for (size_t row = 0; row < rows; row++)
                    memcpy(block + (row * BLOCK + column) * width,
                           in + ((left + column) * plane.in_stride + top + row) * width, width);
            for (size_t row = 0; row < rows; row++) {
                char *line = out + ((top + row) * plane.out_stride + left) * width;
                if (columns == BLOCK)
                    memcpy(line, block + row * BLOCK * width, BLOCK * width);
                else
                    memcpy(line, block + row * BLOCK * width, columns * width);
            }
        }
    }
}

static void flip_tile(const Tiling *tiling, const char *in, char *out)
{
    int last = tiling->rank - 1;
    size_t width = tiling->width;
    uint64_t planes = volume(tiling->size + 1, last - 1);
    Plane plane = {tiling->size[0], tiling->size[last], tiling->size[0] * planes,
                   tiling->size[last] * planes};
    Dims index = {0};
    for (uint64_t i = 0; i < planes; i++) {
        const char *from = in + i * plane.rows * width;
        char *to = out + position(index, tiling->size, tiling->rank, false) * width;
        if (width == 1)
            flip_plane(from, to, plane, 1);
        else if (width == 2)
            flip_plane(from, to, plane, 2);
        else if (width == 4)
            flip_plane(from, to, plane, 4);
        else
            flip_plane(from, to, plane, 8);
        for (int axis = 1; axis < last && ++index[axis] == tiling->size[axis]; axis++)
            index[axis] = 0;
    }
}

static bool next_tile(Tiling *tiling)
{
    for (int axis = tiling->rank - 1; axis >= 0; axis--) {
        tiling->origin[axis] += tiling->extent[axis];
        if (tiling->origin[axis] < tiling->shape[axis])
            return true;
        tiling->origin[axis] = 0;
    }
    return false;
}

bool tm_transpose(const TmEncoding *stored, const TmReading *reading, size_t tile_bytes, TmRunSink *sink,
                  void *data, GError **error)
{
    const TmTensor *tensor = reading->tensor;
    if (tensor->size == 0)
        return true;
    Tiling tiling = {.width = tensor->dtype->bits / 8};
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1)
            tiling.shape[tiling.rank++] = tensor->shape[axis];
    size_t width = tiling.width;
    choose_extent(&tiling, MAX(tile_bytes / width, 1));

    g_autofree char *in = g_malloc(volume(tiling.extent, tiling.rank) * width);
    g_autofree char *out = g_malloc(volume(tiling.extent, tiling.rank) * width);
    do {
        g_assert(tiling.rank >= 2 && tiling.rank <= TM_NPY_MAX_RANK);
        for (int axis = 0; axis < tiling.rank; axis++)
            tiling.size[axis] = MIN(tiling.extent[axis], tiling.shape[axis] - tiling.origin[axis]);
        uint64_t count = volume(tiling.size, tiling.rank);
        for (uint64_t at = 0, run = run_length(&tiling, true); at < count; at += run)
            if (!tm_encoding_read(stored, reading, in + at * width, run * width,
                                  locate(&tiling, at, true) * width, error))
                return false;
        flip_tile(&tiling, in, out);
        for (uint64_t at = 0, run = run_length(&tiling, false); at < count; at += run)
            if (!sink(out + at * width, run, locate(&tiling, at, false), data, error))
                return false;
    } while (next_tile(&tiling));
    return true;
}
