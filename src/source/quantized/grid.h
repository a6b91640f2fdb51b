/* Codes of one byte, with a scale for the tensor, for each matrix of a stack, for each row or for each block.
 * Many schemes are this under other names. */
#pragma once

#include "source/quantized/layer.h"

/* Names are as for tm_layer_find. */
typedef struct {
    const char *scale;
    const char *zero; /* of a part that may be missing; or NULL */
    bool powers;      /* its scales are E8M0, labelled as bytes */
    bool squeezed;    /* their axes of length 1 may be missing */
    bool spread;      /* those of blocks have an axis of length 1 after each other one */
    TmBlock block;    /* in place of those of the method, unless it is zeros */
} TmGrid;

bool tm_is_fp8(const TmDtype *type);

bool tm_grid_build(TmLayer *layer, TmGrid grid, GError **error);
