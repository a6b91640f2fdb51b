/* One quantized weight, as the schemes see it. Each scheme is a file of schemes/ and a row in dequantize.c.
 *
 * A *part* is a tensor that goes into the weight, and disappears. Errors are about the weight, whose name the
 * caller adds. */
#pragma once

#include "source/checkpoint.h"
#include "source/quantized/settings.h"
#include "tensor/encodings/scaled.h"

enum { TM_LAYER_MAX_RANK = 8 };

typedef struct {
    const TmCheckpoint *checkpoint;
    const TmSettings *settings;
    const TmMethod *method; /* set once a scheme has matched */
    const cJSON *marker;    /* what ComfyUI says of this layer, or NULL */
    const TmTensor *codes;
    const char *last; /* of its name: what follows the layer's and a dot */
    bool *parts;      /* by the tensors' indexes */

    /* The result. */
    char *name; /* NULL to keep that of the codes */
    uint32_t rank;
    uint64_t shape[TM_LAYER_MAX_RANK];
    TmScaled scaled;
    TmEncoding *encoding; /* in place of that, or NULL */
} TmLayer;

/* Which layers a scheme stores as [outputs, inputs], unlike the plain model. */
typedef enum { TM_AS_PLAIN, TM_CONV1D_AS_LINEAR, TM_ALL_AS_LINEAR } TmStoredAxes;

typedef struct {
    const char *title;
    const char *const *methods; /* that a config may name for it; "" if it needs none */
    bool (*matches)(const TmLayer *layer);
    bool (*build)(TmLayer *layer, GError **error);
    TmStoredAxes axes;
    const char *const *markers; /* the formats that ComfyUI may name for it; or NULL */
} TmScheme;

void tm_layer_clear(TmLayer *layer);

/* Of a layer that is built. It takes the planes, and turns the shape if the plain model has it so. */
TmEncoding *tm_layer_encoding(TmLayer *layer, TmStoredAxes axes, GError **error);

/* What the settings say for this method, or NULL. */
const cJSON *tm_layer_entry(const TmLayer *layer, const char *method);

/* Whether the codes have this last name and type. */
bool tm_layer_is(const TmLayer *layer, const char *last, const TmDtype *type);

/* The layer's name within its component, by which settings know it. */
char *tm_layer_key(const TmLayer *layer);

/* The name of the layer's tensor of this last name. A * in front stands for the last name of the codes. */
char *tm_layer_name(const TmLayer *layer, const char *last);

/* That tensor, or NULL. */
const TmTensor *tm_layer_find(const TmLayer *layer, const char *last);

/* The same, and makes it a part. */
const TmTensor *tm_layer_take(TmLayer *layer, const char *last);

/* The same for a part that must be there, with this type (NULL for any float of 16 bits or more) and shape.
 * With a rank of 0, any shape of one element will do. */
const TmTensor *tm_layer_need(TmLayer *layer, const char *last, const TmDtype *type, uint32_t rank,
                              const uint64_t *shape, GError **error);

#define TM_SHAPE(...) G_N_ELEMENTS(((uint64_t[]){__VA_ARGS__})), ((const uint64_t[]){__VA_ARGS__})

/* That, as a plane. */
bool tm_layer_plane(TmLayer *layer, const char *last, const TmDtype *type, uint32_t rank,
                    const uint64_t *shape, bool transposed, TmPlane *plane, GError **error);

/* The value of a part that is one float. */
bool tm_layer_scalar(TmLayer *layer, const char *last, float *value, GError **error);

/* Fails unless all values of a part lie from 0 to `most`. */
bool tm_layer_check_range(const TmTensor *part, uint64_t most, GError **error);

/* Sets the size of the blocks to that of the method's which cuts a matrix into `count`; or else to its first,
 * so that the check of the scales' shape tells what is wrong. The rows and columns must be set. */
bool tm_layer_find_block(TmLayer *layer, TmBlock count, GError **error);

/* The same for `scales` of [groups, rows]. Gives the number of groups in a row. */
bool tm_layer_find_groups(TmLayer *layer, uint64_t *groups, GError **error);

/* Takes the part that gives each column its group, if there is one. The scales must be set. */
bool tm_layer_groups(TmLayer *layer, const char *last, GError **error);

/* The JSON object that a tensor of bytes spells. */
cJSON *tm_layer_json(const TmTensor *tensor, GError **error);

/* Fails unless the codes have this rank. */
bool tm_layer_check_rank(const TmLayer *layer, uint32_t rank, GError **error);

/* Makes the result the layer's `weight`, with a scale for each `group` columns of a row. */
void tm_layer_set_matrix(TmLayer *layer, uint64_t rows, uint64_t columns, uint64_t group);

/* Takes the codes as fields of the plane's elements. */
void tm_layer_set_codes(TmLayer *layer, bool transposed, unsigned bits, TmPacking packing);

static inline uint64_t tm_divide_up(uint64_t count, uint64_t size)
{
    return count / size + (count % size > 0);
}
