#include "tensor/encodings/scaled.h"

#include "format/numbers/convert.h"
#include "format/numbers/vector.h"
#include "tensor/encodings/strided.h"
#include "tensor/payload.h"

#include <string.h>

enum { PIECE = 4096, MAX_WINDOW = 1 << 20, CODES = 256 };

typedef struct {
    TmEncoding base;
    TmTensor tensor;
} Borrowed;

static bool read_borrowed(const TmEncoding *self, G_GNUC_UNUSED const TmReading *reading, void *out,
                          size_t size, uint64_t offset, GError **error)
{
    const TmTensor *tensor = &((const Borrowed *)self)->tensor;
    return tm_payload_read(tensor, tensor->dtype, out, size, offset, error);
}

TmPlane tm_plane_of(const TmTensor *tensor, const TmDtype *type, bool transposed)
{
    uint64_t columns = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    TmPlane plane = {*tensor, .columns = columns * tensor->dtype->bits / type->bits};
    plane.tensor.dtype = type;
    if (tensor->encoding)
        plane.tensor.encoding = g_memdup2(&(Borrowed){{.read = read_borrowed}, *tensor}, sizeof(Borrowed));
    if (transposed) {
        uint64_t rows = tensor->shape[tensor->rank - 2];
        const uint64_t shape[] = {tm_tensor_elements(tensor) / (rows * columns), columns, rows};
        plane.tensor.encoding =
            tm_encoding_strided(&(TmTensor){.dtype = type, .shape = shape, .rank = 3},
                                (uint64_t[]){rows * columns, 1, columns}, plane.tensor.encoding);
        plane.columns = rows;
    }
    return plane;
}

typedef struct {
    uint64_t row;
    uint64_t column;
} Place;

/* The bytes of a plane that were read last. Floats are float32 here. */
typedef struct {
    const TmPlane *plane;
    Place last; /* that this read will need, as far as which it reads ahead */
    uint8_t *data;
    uint64_t start;
    uint64_t end;
} Window;

static const TmDtype *type_of(const TmPlane *plane)
{
    return plane->bits ? plane->tensor.dtype : TM_TYPE(F32);
}

/* The offset, in bits, of a field's first. */
static uint64_t locate(const TmPlane *plane, Place place)
{
    uint64_t word = type_of(plane)->bits;
    if (plane->packing < TM_DOWN)
        return place.row * plane->columns * word + place.column * (plane->bits ? plane->bits : word);
    uint64_t bit = place.row * plane->bits;
    uint64_t within = plane->packing == TM_DOWN_AWQ ? place.row % 2 * 16 + place.row % 8 / 2 * 4 : bit % word;
    return (bit / word * plane->columns + place.column) * word + within;
}

/* One more byte than was asked for may be read. */
static const uint8_t *fetch(Window *window, uint64_t offset, size_t size, GError **error)
{
    if (window->data && offset >= window->start && offset + size <= window->end)
        return window->data + (offset - window->start);
    const TmPlane *plane = window->plane;
    uint64_t wanted = MIN(locate(plane, window->last) / 8 + sizeof(float), offset + MAX_WINDOW);
    /* Rows that share their words all need the whole of them. */
    if (plane->packing >= TM_DOWN)
        wanted = MIN(wanted + plane->columns * type_of(plane)->bits / 8, offset + MAX_WINDOW);
    window->start = offset;
    window->end = MAX(MIN(wanted, tm_payload_size(&plane->tensor, type_of(plane))), offset + size);
    size = window->end - offset;
    g_free(window->data);
    window->data = g_malloc(size + 1);
    window->data[size] = 0;
    return tm_payload_read(&plane->tensor, type_of(plane), window->data, size, offset, error) ? window->data
                                                                                              : NULL;
}

typedef struct {
    float of_code[CODES];
    float of_byte[CODES][2]; /* for nibbles */
} Levels;

static bool read_along(Window *window, Place place, size_t count, const Levels *levels, TmLooseFloat *out,
                       GError **error)
{
    unsigned bits = window->plane->bits;
    uint64_t first = locate(window->plane, place);
    size_t skip = first % 8;
    const uint8_t *bytes = fetch(window, first / 8, (skip + count * bits + 7) / 8, error);
    if (!bytes)
        return false;
    if (bits == 8) {
        for (size_t i = 0; i < count; i++)
            out[i] = levels->of_code[bytes[i]];
    } else if (bits == 4) {
        size_t done = skip / 4;
        if (done)
            out[0] = levels->of_byte[*bytes++][1];
        for (; done + 2 <= count; done += 2)
            memcpy(out + done, levels->of_byte[*bytes++], sizeof levels->of_byte[0]);
        if (done < count)
            out[done] = levels->of_byte[*bytes][0];
    } else {
        for (size_t i = 0, at = skip; i < count; i++, at += bits)
            out[i] = levels->of_code[(unsigned)(bytes[at / 8] | bytes[at / 8 + 1] << 8) >> at % 8 &
                                     ((1U << bits) - 1)];
    }
    return true;
}

/* A field that does not end in its word goes on in the next row, which `below` reads. */
static bool read_down(Window *window, Window *below, Place place, size_t count, const Levels *levels,
                      TmLooseFloat *out, GError **error)
{
    const TmPlane *plane = window->plane;
    size_t width = plane->tensor.dtype->bits / 8;
    uint64_t first = locate(plane, place);
    uint64_t word = first / 8 / width * width;
    unsigned shift = first % 8;
    const uint8_t *low = fetch(window, word, count * width, error);
    if (!low)
        return false;
    low += first / 8 - word;
    unsigned mask = (1U << plane->bits) - 1;
    if (shift + plane->bits <= 8) {
        for (size_t i = 0; i < count; i++)
            out[i] = levels->of_code[low[i * width] >> shift & mask];
        return true;
    }
    const uint8_t *high =
        (first / 8 + 1) % width ? low + 1 : fetch(below, word + plane->columns * width, count * width, error);
    for (size_t i = 0; high && i < count; i++)
        out[i] = levels->of_code[(unsigned)(low[i * width] | high[i * width] << 8) >> shift & mask];
    return high != NULL;
}

typedef struct {
    const TmScaled *scaled;
    Window codes, codes_below, scales, zeros, zeros_below, biases, groups;
    Levels levels;
    Levels integers;
    float *blocks; /* room for the scales, zeros and biases of a piece */
    size_t room;
} Decoder;

static void decoder_free(Decoder *decoder)
{
    const Window *windows[] = {&decoder->codes, &decoder->codes_below, &decoder->scales,
                               &decoder->zeros, &decoder->zeros_below, &decoder->biases,
                               &decoder->groups};
    for (size_t i = 0; i < G_N_ELEMENTS(windows); i++)
        g_free(windows[i]->data);
    g_free(decoder->blocks);
    g_free(decoder);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Decoder, decoder_free)

static bool find_levels(Decoder *decoder, GError **error)
{
    const TmScaled *scaled = decoder->scaled;
    const TmTensor *map = &scaled->map.tensor;
    float *levels = decoder->levels.of_code;
    for (unsigned code = 0; code < CODES; code++) {
        levels[code] = decoder->integers.of_code[code] = (float)code;
        if (scaled->levels == TM_TYPE(I8))
            levels[code] = decoder->integers.of_code[code] = (int8_t)code;
        else if (scaled->levels)
            tm_widen(scaled->levels, &(uint8_t){(uint8_t)code}, &levels[code], 1);
    }
    if (map->file &&
        !tm_payload_read(map, TM_TYPE(F32), levels, sizeof(float) << scaled->codes.bits, 0, error))
        return false;
    bool high_first = scaled->codes.packing == TM_ALONG_HIGH_FIRST;
    for (unsigned byte = 0; byte < CODES; byte++) {
        decoder->levels.of_byte[byte][high_first] = levels[byte & 15];
        decoder->levels.of_byte[byte][!high_first] = levels[byte >> 4];
    }
    return true;
}

static Place block_of(const TmScaled *scaled, Place place)
{
    uint64_t per_matrix = (scaled->rows - 1) / scaled->block_rows + 1;
    return (Place){place.row / scaled->rows * per_matrix + place.row % scaled->rows / scaled->block_rows,
                   place.column / scaled->block_columns};
}

typedef struct {
    float *scales;
    float *zeros;
    float *biases;
} Blocks;

TM_VECTORISED(adjust,
              (const TmScaled *scaled, const TmLooseFloat *scales, const TmLooseFloat *biases, Blocks blocks,
               size_t count),
              (scaled, scales, biases, blocks, count))
{
    const float factor = scaled->factor, divisor = scaled->divisor, zero = scaled->zero, base = scaled->base;
    for (size_t i = 0; i < count; i++)
        blocks.scales[i] = scales[i] * factor / divisor;
    for (size_t i = 0; i < count; i++)
        blocks.zeros[i] += zero;
    for (size_t i = 0; i < count; i++)
        blocks.biases[i] = biases ? biases[i] + base : base;
}

static bool read_blocks(Decoder *decoder, Place first, size_t count, Blocks blocks, GError **error)
{
    const TmScaled *scaled = decoder->scaled;
    const void *scales =
        fetch(&decoder->scales, locate(&scaled->scales, first) / 8, count * sizeof(float), error);
    const void *biases = NULL;
    memset(blocks.zeros, 0, count * sizeof(float));
    if (!scales ||
        (scaled->biases.tensor.file && !(biases = fetch(&decoder->biases, locate(&scaled->biases, first) / 8,
                                                        count * sizeof(float), error))) ||
        (scaled->zeros.tensor.file && !read_down(&decoder->zeros, &decoder->zeros_below, first, count,
                                                 &decoder->integers, blocks.zeros, error)))
        return false;
    adjust(scaled, scales, biases, blocks, count);
    return true;
}

/* `skip` values of the first block come before these. */
TM_VECTORISED(apply, (const TmScaled *scaled, Blocks blocks, uint64_t skip, TmLooseFloat *out, size_t count),
              (scaled, blocks, skip, out, count))
{
    const float after = scaled->after;
    if (scaled->block_columns == 1 && !scaled->divides) {
        for (size_t i = 0; i < count; i++)
            out[i] = (out[i] - blocks.zeros[i]) * blocks.scales[i] * after + blocks.biases[i];
        return;
    }
    for (size_t block = 0, done = 0; done < count; block++, skip = 0) {
        const float zero = blocks.zeros[block], scale = blocks.scales[block], bias = blocks.biases[block];
        size_t end = done + MIN(scaled->block_columns - skip, count - done);
        for (; scaled->divides && done < end; done++)
            out[done] = (out[done] - zero) / scale * after + bias;
        for (; done < end; done++)
            out[done] = (out[done] - zero) * scale * after + bias;
    }
}

static bool apply_by_groups(Decoder *decoder, Blocks blocks, uint64_t column, TmLooseFloat *out, size_t count,
                            GError **error)
{
    const uint8_t *groups =
        fetch(&decoder->groups, column * sizeof(uint32_t), count * sizeof(uint32_t), error);
    for (size_t i = 0; groups && i < count; i++) {
        uint32_t group = 0;
        memcpy(&group, groups + i * sizeof group, sizeof group);
        if (group >= decoder->scaled->scales.columns)
            return tm_fail(error, EIO, "tensor '%.200s' has an index out of range",
                           decoder->scaled->groups.tensor.name);
        out[i] = (out[i] - blocks.zeros[group]) * blocks.scales[group] * decoder->scaled->after +
                 blocks.biases[group];
    }
    return groups != NULL;
}

/* At most PIECE values of one row. */
static bool decode_piece(Decoder *decoder, Place place, size_t count, TmLooseFloat *out, GError **error)
{
    const TmScaled *scaled = decoder->scaled;
    if (!(scaled->codes.packing < TM_DOWN
              ? read_along(&decoder->codes, place, count, &decoder->levels, out, error)
              : read_down(&decoder->codes, &decoder->codes_below, place, count, &decoder->levels, out,
                          error)))
        return false;
    Blocks blocks = {decoder->blocks, decoder->blocks + decoder->room, decoder->blocks + 2 * decoder->room};
    Place first = block_of(scaled, place);
    if (scaled->groups.tensor.file)
        return read_blocks(decoder, (Place){first.row, 0}, scaled->scales.columns, blocks, error) &&
               apply_by_groups(decoder, blocks, place.column, out, count, error);
    if (!read_blocks(decoder, first, (place.column + count - 1) / scaled->block_columns - first.column + 1,
                     blocks, error))
        return false;
    apply(scaled, blocks, place.column % scaled->block_columns, out, count);
    return true;
}

typedef struct {
    TmEncoding base;
    TmScaled scaled;
} Scaled;

static bool read_scaled(const TmEncoding *self, G_GNUC_UNUSED const TmReading *reading, void *out,
                        size_t size, uint64_t offset, GError **error)
{
    const TmScaled *scaled = &((const Scaled *)self)->scaled;
    uint64_t first = offset / sizeof(float);
    uint64_t end = first + size / sizeof(float);
    Place last = {(end - 1) / scaled->columns, (end - 1) % scaled->columns};
    Place block = block_of(scaled, last);
    size_t room = scaled->groups.tensor.file ? scaled->scales.columns : PIECE;
    g_autoptr(Decoder) decoder = g_new(Decoder, 1);
    *decoder = (Decoder){scaled,
                         {&scaled->codes, .last = last},
                         {&scaled->codes, .last = last},
                         {&scaled->scales, .last = block},
                         {&scaled->zeros, .last = block},
                         {&scaled->zeros, .last = block},
                         {&scaled->biases, .last = block},
                         {&scaled->groups, .last = {0, scaled->columns}},
                         .blocks = g_new(float, 3 * room),
                         .room = room};
    if (!find_levels(decoder, error))
        return false;
    for (uint64_t at = first; at < end;) {
        Place place = {at / scaled->columns, at % scaled->columns};
        size_t count = MIN(MIN(end - at, scaled->columns - place.column), PIECE);
        if (!decode_piece(decoder, place, count, (TmLooseFloat *)out + (at - first), error))
            return false;
        at += count;
    }
    return true;
}

void tm_scaled_clear(TmScaled *scaled)
{
    TmPlane *planes[] = {&scaled->codes,  &scaled->scales, &scaled->zeros,
                         &scaled->biases, &scaled->groups, &scaled->map};
    for (size_t i = 0; i < G_N_ELEMENTS(planes); i++)
        g_clear_pointer(&planes[i]->tensor.encoding, tm_encoding_free);
}

static void clear_scaled(TmEncoding *self)
{
    tm_scaled_clear(&((Scaled *)self)->scaled);
}

TmEncoding *tm_encoding_scaled(TmScaled *scaled)
{
    const TmEncoding *codes = scaled->codes.tensor.encoding;
    TmEncoding *encoding = g_memdup2(
        &(Scaled){{.read = read_scaled, .clear = clear_scaled, .scattered = codes && codes->scattered},
                  *scaled},
        sizeof(Scaled));
    *scaled = TM_SCALED_INIT;
    return encoding;
}
