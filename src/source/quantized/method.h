/* What all settings of a model say about one quantization method. */
#pragma once

#include "format/setting.h"

typedef struct {
    uint64_t rows;
    uint64_t columns;
} TmBlock;

/* Settings choose their layers by Python's classes and patterns, under names that a file may not have. So the
 * sizes that they give for any layer are collected, and a layer's shapes choose among them. */
typedef struct {
    char *name;          /* as quant_method spells it */
    cJSON *entry;        /* its settings, but for the harmless ones */
    GHashTable *members; /* of that, by key */
    GArray *blocks;      /* of TmBlock: the values that share a scale */
    uint64_t widths;     /* a bit for each number of bits */
} TmMethod;

TmMethod *tm_method_new(const char *name);
void tm_method_free(TmMethod *method);

/* Adds the settings of one place. Fails on one that is unknown, or that another place gives differently. With
 * `complete`, to leave one out is to differ too. */
bool tm_method_add(TmMethod *method, const cJSON *entry, bool complete, GError **error);

/* compressed-tensors has groups of settings. Steps to the next whose weights have this format, from NULL on.
 */
const cJSON *tm_method_next_group(const TmMethod *method, const char *format, const cJSON *group);

/* Whether the `weights` of such a group have their columns in an order that only weight_g_idx tells. */
bool tm_is_ordered(const cJSON *weights);
