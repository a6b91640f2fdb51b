/* A *stack* is the layers whose names differ only in their first number: model.layers.0, model.layers.1. */
#pragma once

#include "source/fit/weights.h"

typedef struct {
    char *prefix;       /* "model.layers." */
    GHashTable *layers; /* each number, plus one -> a name in that layer */
    uint64_t count;     /* the highest number, plus one */
    guint tensors;
    bool of_blocks; /* it is called as stacks of blocks are, and its layers hold attention or the like */
} TmStack;

typedef struct {
    GPtrArray *all; /* of TmStack, in the order of their first tensors */
    GHashTable *by_prefix;
} TmStacks;

TmStacks tm_stacks_find(const TmWeights *weights);
void tm_stacks_clear(TmStacks *stacks);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmStacks, tm_stacks_clear)

/* The stack that a tensor of this name would be in, or NULL. Gives its layer, and its name within that. */
TmStack *tm_stacks_place(const TmStacks *stacks, const char *name, guint *layer, const char **rest);

/* The name of a tensor in this layer, or NULL. */
const char *tm_stack_example(const TmStack *stack, uint64_t layer);
