/* The numbers of layers that a config states, and which stacks each may speak of. */
#pragma once

#include "source/fit/stacks.h"

/* What a key's path or a stack's name says of its part of the model. */
typedef struct {
    enum { TM_TEXT, TM_VISION, TM_AUDIO } medium;
    enum { TM_EITHER, TM_ENCODER, TM_DECODER } side;
} TmPart;

typedef struct {
    const char *path;
    uint64_t value;
    TmPart role;
} TmCount;

typedef struct {
    GArray *usual;     /* of TmCount: under keys such as num_hidden_layers */
    GHashTable *other; /* the set of all that any other key about layers states or implies */
    uint64_t extra;    /* layers that predict further tokens, and may follow the others */
} TmCounts;

TmCounts tm_counts_find(const TmWeights *weights);
void tm_counts_clear(TmCounts *counts);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmCounts, tm_counts_clear)

/* The usual counts (of TmCount *) that come nearest to the stack's role. */
GPtrArray *tm_counts_of(const TmCounts *counts, const TmStack *stack);

/* NULL if it is not stated. */
const TmCount *tm_counts_at(const TmCounts *counts, const char *path);

/* Whether the stack ends where that count says. */
bool tm_count_fits(const TmCounts *counts, const TmCount *count, const TmStack *stack);
