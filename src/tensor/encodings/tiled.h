/* A tensor that is made of *tiles*: tensors that each fill a box of it, and may lie in any files. */
#pragma once

#include "tensor/encoding.h"

typedef struct {
    const uint64_t *whole;   /* the shape of what it is a tile of */
    const uint64_t *offsets; /* of its box. NULL may be given for zeros */
    uint64_t mark;           /* tiles of one box with one mark have the same values; 0 says nothing */
} TmPlace;

/* Makes a tensor a tile. It reads as before. */
void tm_tile_place(TmTensor *tensor, TmPlace place);

/* NULL unless it is a tile. */
const TmPlace *tm_tile_place_of(const TmTensor *tensor);

/* Makes it an ordinary tensor again. */
void tm_tile_free_place(TmTensor *tile);

/* The index in the whole of its first element. */
uint64_t tm_tile_start(const TmTensor *tile);

/* Whether tiles of one whole, each within it and none empty, have each element once. */
bool tm_tiles_cover(const TmTensor *tiles, size_t count);

/* For tiles that do, in the order of their starts. It takes their encodings. */
TmEncoding *tm_encoding_tiled(TmTensor *tiles, size_t count);
