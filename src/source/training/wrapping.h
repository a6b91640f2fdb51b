/* Finding a model's own names among those that a trainer has saved. docs/training.md gives the rules. */
#pragma once

#include "source/training/attribute.h"

/* The key for what lies in no dict. */
#define TM_TOP_KEY "/"

/* What to take off. */
typedef struct {
    GString *prefix; /* with its separator. Names without it are left behind */
    bool flat;       /* so are the dicts beside the weights, which lie at the top */
    bool inner;      /* the names of torch's wrappers go too, wherever they stand */
} TmWrapping;

/* Fails, listing the keys, if there is a choice. */
bool tm_wrapping_find(TmWrapped wrapped, TmWrapping *wrapping, GError **error);

/* Sets the prefix. Returns whether any name has the key. */
bool tm_wrapping_take(TmWrapped wrapped, const char *key, TmWrapping *wrapping);

/* Extends what was taken by all that leaves no name behind. */
void tm_wrapping_deepen(TmWrapped wrapped, TmWrapping *wrapping);

/* NULL for a name that is left behind. */
char *tm_wrapping_remove(TmWrapping wrapping, const char *name);

/* The keys that these names begin with, for a message. */
char *tm_wrapping_keys(const GPtrArray *names);
