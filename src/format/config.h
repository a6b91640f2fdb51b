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

/* How a component's config must differ from its file, since its tensors do. */
typedef struct {
    bool plain; /* it has no such object */
    bool untied;
    uint64_t old_vocabulary;
    uint64_t vocabulary; /* 0 if it stays */
} TmRevision;

static inline bool tm_revises(TmRevision revision)
{
    return revision.plain || revision.untied || revision.vocabulary;
}

/* The text so changed, and in no other byte. Appends what it has changed to `notes`, which may be NULL. */
GBytes *tm_config_revise(GBytes *text, TmRevision revision, GPtrArray *notes);
