/* GGUF's NVFP4, whose blocks leave out one more factor: X.scale for X.weight, or one for each expert. */
#include "source/quantized/layer.h"
#include "source/quantized/signs.h"
#include "tensor/encodings/multiplied.h"

#include <string.h>

static bool matches(const TmLayer *layer)
{
    return tm_is_nvfp4_blocks(layer->codes) && strcmp(layer->last, "weight") == 0 &&
           tm_layer_find(layer, "scale");
}

static bool build(TmLayer *layer, GError **error)
{
    const TmTensor *codes = layer->codes;
    bool experts = codes->rank > 2 && tm_tensor_elements(tm_layer_find(layer, "scale")) > 1;
    const TmTensor *factors = tm_layer_need(layer, "scale", NULL, experts, codes->shape, error);
    layer->rank = codes->rank;
    memcpy(layer->shape, codes->shape, codes->rank * sizeof(uint64_t));
    layer->encoding = factors ? tm_encoding_multiplied(codes, factors) : NULL;
    return factors != NULL;
}

/* The config beside a GGUF file is that of the model that it was made from. */
const TmScheme tm_gguf_scheme = {"GGUF's NVFP4", TM_NAMES("", "modelopt", "compressed-tensors"), matches,
                                 .build = build};
