/* Checkpoints whose tensors look whole, but are one rank's parts, with nothing to tell where they belong. */
#pragma once

#include "format/torch/fields.h"

/* Each follows "it is". */
#define TM_ZERO \
    "one rank's part of a DeepSpeed ZeRO checkpoint, which has the weights in flat pieces; join them with " \
    "its zero_to_fp32.py"
#define TM_MODEL_PARALLEL \
    "one rank's part of a tensor- or pipeline-parallel checkpoint, as Megatron writes them; merge the " \
    "parts with the trainer's own converter"

/* One of those, by what the trainer says in it; or NULL. */
const char *tm_parallel_by_content(const TmValue *root);
