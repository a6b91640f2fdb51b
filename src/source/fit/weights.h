/* One component as a loader finds it, and the misfits between its tensors and its config.
 *
 * Each rule is a file of this folder and a row in fit.c. A rule must raise no false alarm, so alone it judges
 * only what holds for every architecture. It sees more when it has the model as it was `before`: what agreed
 * then must agree now. */
#pragma once

#include "format/setting.h"
#include "format/tensor.h"

typedef struct {
    const char *name; /* within the component */
    const TmTensor *tensor;
    const TmDtype *dtype; /* in which it is stored, or is going to be */
} TmWeight;

typedef struct {
    char *path; /* the keys that lead to it, joined by dots */
    const char *key;
    const cJSON *value; /* a number or a list */
} TmSize;

typedef struct {
    GArray *all;         /* of TmWeight */
    GHashTable *by_name; /* of the same */
    const cJSON *config;
    GArray *sizes;      /* of TmSize: those of the config and of the configs in it */
    const char *format; /* as the metadata has it, or NULL */
    bool standard;      /* the config is one of transformers or diffusers */
    bool custom;        /* and names code of its own */
    bool from_mlx;
} TmWeights;

/* It takes `all`. The rest must outlive it. */
TmWeights *tm_weights_new(GArray *all, const cJSON *config, const char *format);
void tm_weights_free(TmWeights *weights);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmWeights, tm_weights_free)

static inline const TmWeight *tm_weights_at(const TmWeights *weights, guint index)
{
    return &g_array_index(weights->all, TmWeight, index);
}

static inline const TmSize *tm_weights_size(const TmWeights *weights, guint index)
{
    return &g_array_index(weights->sizes, TmSize, index);
}

/* NULL if there is none. It takes NULL. */
const TmWeight *tm_weights_find(const TmWeights *weights, const char *name);

/* Whether two begin at one place with one type and shape, as tied weights do in a pickle. */
bool tm_share_storage(const TmTensor *a, const TmTensor *b);

/* A table whose keys are TmWeights, of which those that share storage are one. */
GHashTable *tm_storages_new(void);

/* The config of the language model: a nested one, or else the whole. Sets *path to what its keys begin with.
 */
const cJSON *tm_weights_text_config(const TmWeights *weights, const char **path);

/* What the config says of tie_word_embeddings: true, false or NULL. */
const cJSON *tm_weights_tying(const TmWeights *weights);

/* The class that it was saved from, or "". */
const char *tm_weights_architecture(const TmWeights *weights);

/* Whether that predicts the next token, and so has an embedding and a head. */
bool tm_weights_are_causal(const TmWeights *weights);

/* Whether a name is that of the weight of a token embedding, or of a head. */
bool tm_is_embedding_name(const char *name);
bool tm_is_head_name(const char *name);

typedef struct {
    char *kind; /* equal for the same misfit in two models; NULL for one that only a conversion has */
    char *message;
} TmMisfit;

/* An array of them. */
GArray *tm_misfits_new(void);

/* It takes `kind`. */
void tm_misfit(GArray *misfits, char *kind, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* `before` may be NULL. */
typedef void TmFitRule(const TmWeights *now, const TmWeights *before, GArray *misfits);
