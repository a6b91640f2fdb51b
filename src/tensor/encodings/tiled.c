/* What a tile has of a range of the whole is a range of the tile, since both are in C order. */
#include "tensor/encodings/tiled.h"

#include "tensor/payload.h"

#include <string.h>

#define PRIME ((UINT64_C(1) << 61) - 1)

enum { BUFFER = 256 * 1024 };

typedef struct {
    TmEncoding base;
    TmPlace place;
    uint64_t numbers[];
} Placed;

typedef struct {
    TmTensor tensor;
    uint64_t start;
    uint64_t reach; /* past the last element of this tile and of all before it */
} Tile;

typedef struct {
    TmEncoding base;
    size_t count;
    Tile tiles[];
} Tiled;

static bool read_placed(const TmEncoding *self, const TmReading *reading, void *out, size_t size,
                        uint64_t offset, GError **error)
{
    return tm_encoding_read(self->inner, reading, out, size, offset, error);
}

void tm_tile_place(TmTensor *tensor, TmPlace place)
{
    size_t rank = tensor->rank;
    Placed *placed = g_malloc(sizeof(Placed) + 2 * rank * sizeof(uint64_t));
    *placed = (Placed){{.read = read_placed, .inner = tensor->encoding},
                       {placed->numbers, placed->numbers + rank, place.mark}};
    for (size_t axis = 0; axis < rank; axis++) {
        placed->numbers[axis] = place.whole[axis];
        placed->numbers[rank + axis] = place.offsets ? place.offsets[axis] : 0;
    }
    tensor->encoding = &placed->base;
}

static const TmPlace *place_of(const TmTensor *tile)
{
    return &((const Placed *)tile->encoding)->place;
}

const TmPlace *tm_tile_place_of(const TmTensor *tensor)
{
    return tensor->encoding && tensor->encoding->read == read_placed ? place_of(tensor) : NULL;
}

void tm_tile_free_place(TmTensor *tile)
{
    g_autofree TmEncoding *placed = tile->encoding;
    tile->encoding = placed->inner;
}

/* The index in the whole of an element of the tile. */
static uint64_t index_in_whole(const TmTensor *tile, uint64_t element)
{
    const TmPlace *place = place_of(tile);
    uint64_t index = 0;
    uint64_t stride = 1;
    for (uint32_t axis = tile->rank; axis-- > 0; stride *= place->whole[axis]) {
        index += (place->offsets[axis] + element % tile->shape[axis]) * stride;
        element /= tile->shape[axis];
    }
    return index;
}

uint64_t tm_tile_start(const TmTensor *tile)
{
    return index_in_whole(tile, 0);
}

/* How many of its elements come before this one of a whole with `total`. */
static uint64_t count_before(const TmTensor *tile, uint64_t index, uint64_t total)
{
    const TmPlace *place = place_of(tile);
    uint64_t below = tm_tensor_elements(tile);
    uint64_t count = index == total ? below : 0;
    for (uint32_t axis = 0; index < total && axis < tile->rank; axis++) {
        total /= place->whole[axis];
        below /= tile->shape[axis];
        uint64_t at = index / total;
        if (at < place->offsets[axis])
            break;
        at -= place->offsets[axis];
        count += MIN(at, tile->shape[axis]) * below;
        if (at >= tile->shape[axis])
            break;
        index %= total;
    }
    return count;
}

/* How many of its elements lie side by side in the whole. */
static uint64_t run_of(const TmTensor *tile)
{
    uint64_t run = 1;
    for (uint32_t axis = tile->rank; axis-- > 0;) {
        run *= tile->shape[axis];
        if (tile->shape[axis] != place_of(tile)->whole[axis])
            break;
    }
    return run;
}

/* The elements of the whole from `first` on go to `out`. */
typedef struct {
    char *out;
    uint64_t first;
    size_t width;
    char *buffer;
} Target;

static bool read_tile(const TmTensor *tile, uint64_t at, uint64_t end, Target *target, GError **error)
{
    size_t width = target->width;
    uint64_t run = run_of(tile);
    while (at < end) {
        uint64_t rest = MIN(run - at % run, end - at);
        bool direct = rest == end - at || rest >= BUFFER / width;
        uint64_t count = direct ? rest : MIN(end - at, BUFFER / width);
        if (!direct && !target->buffer)
            target->buffer = g_malloc(BUFFER);
        char *from =
            direct ? target->out + (index_in_whole(tile, at) - target->first) * width : target->buffer;
        if (!tm_payload_read(tile, tile->dtype, from, count * width, at * width, error))
            return false;
        for (uint64_t done = 0; !direct && done < count; done += rest) {
            rest = MIN(run - (at + done) % run, count - done);
            memcpy(target->out + (index_in_whole(tile, at + done) - target->first) * width,
                   from + done * width, rest * width);
        }
        at += count;
    }
    return true;
}

static size_t first_reaching(const Tiled *tiled, uint64_t index)
{
    size_t low = 0;
    for (size_t high = tiled->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (tiled->tiles[middle].reach <= index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool read_tiled(const TmEncoding *self, const TmReading *reading, void *out, size_t size,
                       uint64_t offset, GError **error)
{
    const Tiled *tiled = (const Tiled *)self;
    size_t width = tm_dtype_group_bytes(reading->tensor->dtype);
    uint64_t total = reading->tensor->size / width;
    Target target = {out, offset / width, .width = width};
    uint64_t end = target.first + size / width;
    bool ok = true;
    for (size_t i = first_reaching(tiled, target.first);
         ok && i < tiled->count && tiled->tiles[i].start < end; i++) {
        const TmTensor *tile = &tiled->tiles[i].tensor;
        ok = read_tile(tile, count_before(tile, target.first, total), count_before(tile, end, total), &target,
                       error);
    }
    g_free(target.buffer);
    return ok;
}

static void clear_tiled(TmEncoding *self)
{
    Tiled *tiled = (Tiled *)self;
    for (size_t i = 0; i < tiled->count; i++)
        tm_encoding_free(tiled->tiles[i].tensor.encoding);
}

TmEncoding *tm_encoding_tiled(TmTensor *tiles, size_t count)
{
    Tiled *tiled = g_malloc(sizeof(Tiled) + count * sizeof(Tile));
    *tiled = (Tiled){{.read = read_tiled, .clear = clear_tiled}, count};
    uint64_t reach = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t elements = tm_tensor_elements(&tiles[i]);
        reach = MAX(reach, index_in_whole(&tiles[i], elements - 1) + 1);
        tiled->tiles[i] = (Tile){tiles[i], tm_tile_start(&tiles[i]), reach};
        tiled->base.scattered |= run_of(&tiles[i]) < elements;
        tiled->base.serial |= tm_payload_pace(&tiles[i]).alone;
        tiles[i].encoding = NULL;
    }
    return &tiled->base;
}

static uint64_t random_at(uint64_t salt, uint32_t axis, uint64_t position)
{
    return tm_mix(tm_mix(tm_mix(tm_mix(salt, axis), position), salt), 0) % PRIME;
}

static uint64_t weigh(uint64_t salt, const uint64_t *offsets, const uint64_t *shape, uint32_t rank)
{
    uint64_t weight = 1;
    for (uint32_t axis = 0; axis < rank; axis++) {
        uint64_t start = offsets ? offsets[axis] : 0;
        uint64_t side = random_at(salt, axis, start + shape[axis]) + PRIME - random_at(salt, axis, start);
        weight = (uint64_t)(__extension__(unsigned __int128) weight * side % PRIME);
    }
    return weight;
}

/* Comparing all pairs would be quadratic. So each element gets a random weight, of which a box has a sum that
 * is quick to tell. If the tiles' sums add up to the whole's, they cover it, but for a chance of `rank` in
 * 2^61. */
bool tm_tiles_cover(const TmTensor *tiles, size_t count)
{
    uint64_t salt = (uint64_t)g_random_int() << 32 | g_random_int();
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum = (sum + weigh(salt, place_of(&tiles[i])->offsets, tiles[i].shape, tiles[i].rank)) % PRIME;
    return sum == weigh(salt, NULL, place_of(tiles)->whole, tiles->rank);
}
