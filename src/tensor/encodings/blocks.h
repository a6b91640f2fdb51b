/* GGUF's blocks of quantized values, which give float32. */
#pragma once

#include "format/gguf/blocks.h"
#include "tensor/encoding.h"

/* `opaque` and `bytes` are the type and the size of the blocks themselves. */
TmEncoding *tm_encoding_blocks(const TmGgufType *type, const TmDtype *opaque, uint64_t bytes);
