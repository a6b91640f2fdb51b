/* The JSON files of a model, as Python reads them: with NaN and Infinity. */
#pragma once

#include "format/dtype.h"

/* Under this key a config may name the file or the index that transformers loads. */
#define TM_WEIGHTS_KEY "transformers_weights"

/* Larger ones are taken as they are. */
enum { TM_MAX_CONFIG = 4 << 20 };

/* The text as strict JSON of the same length: other numbers stand for those two. */
GString *tm_config_strict(GBytes *text);

bool tm_config_check(GBytes *text, GError **error);

/* The text with each `dtype` and `torch_dtype` that names a float type set to `type`, and no other byte
 * changed. NULL if that is the same text. */
GString *tm_config_set_dtype(GBytes *text, const TmDtype *type);

/* Likewise with TM_WEIGHTS_KEY, if it has that, set to `name`. */
GString *tm_config_set_weights(GBytes *text, const char *name);

/* Whether an object under this key, at any depth, tells how the weights are quantized. */
bool tm_config_is_quantization(const char *key);

/* The text without those, and no other byte changed. NULL if it has none. */
GString *tm_config_unquantized(GBytes *text);
