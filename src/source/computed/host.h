/* A component that adapters are merged into: its parameters, and what they have become. */
#pragma once

#include "source/checkpoint.h"
#include "source/fit/weights.h"

/* One parameter of the model. Tied weights are one. */
typedef struct {
    const TmTensor *original;
    TmTensor now; /* not rounded yet */
    bool changed;
} TmParameter;

typedef struct {
    TmCheckpoint *checkpoint;
    TmComponent *component;
    cJSON *config; /* or NULL */
    TmWeights *weights;
    GHashTable *flat;       /* from names with underscores for dots, to the true ones */
    GHashTable *tops;       /* the first parts of its names */
    GHashTable *parameters; /* by name, once they have been asked for */
    GPtrArray *owned;
    TmParameter *embedding; /* or NULL if that is not clear */
    const char *odd_head;   /* the module of the head, unless that is `lm_head` or not known */
    bool head_is_tied;
} TmHost;

TmHost *tm_host_new(TmCheckpoint *checkpoint, TmComponent *component, GError **error);
void tm_host_free(TmHost *host);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmHost, tm_host_free)

/* NULL if it has none of just this name. */
TmParameter *tm_host_find(TmHost *host, const char *name);

/* A new one, which the host owns and has under no name yet. */
TmParameter *tm_host_parameter(TmHost *host, const TmTensor *tensor);

/* Appends to `results` the TmTensors that have changed or are new. */
void tm_host_conclude(const TmHost *host, GArray *results);
