/* Some quantizers store every matrix as a Linear has it, [outputs, inputs]. The plain model has a Conv1D, as
 * in GPT-2, and an embedding the other way round. */
#pragma once

#include "format/setting.h"

/* What a config tells of that. */
typedef struct {
    bool typed;   /* it has a model_type */
    bool conv1d;  /* of a model that has those */
    bool linear;  /* of one that has Linears under the same names */
    bool kindred; /* it has the keys that both kinds have */
    uint64_t vocabulary;
} TmAxes;

/* It takes NULL. */
TmAxes tm_axes_of(const cJSON *config);

/* Each takes the last name of a layer. The first fails if the config cannot tell. */
bool tm_axes_is_conv1d(const TmAxes *axes, const char *layer, bool *conv1d, GError **error);
bool tm_axes_is_embedding(const TmAxes *axes, const char *layer, uint64_t outputs, uint64_t inputs);
