/* Telling the attribute in which a trainer has held a model from a module of the model itself. */
#pragma once

#include "format/setting.h"

typedef struct {
    const GPtrArray *names;
    const cJSON *config; /* beside it, or NULL */
    bool nested;         /* a slash in a name stands for a dict */
    bool trained;        /* even names that lie in no dict may be a trainer's */
    bool lightning;
    bool renamed; /* the user sees to names that are in doubt */
} TmWrapped;

typedef enum { TM_OWNER_UNKNOWN, TM_OWNER_MODEL, TM_OWNER_TRAINER } TmOwner;

/* Whose name the one module below the prefix has. */
TmOwner tm_module_owner(TmWrapped wrapped, const char *prefix, const char *key);

/* Whether several modules look like the trainer's. */
bool tm_modules_are_attributes(TmWrapped wrapped, const char *prefix, const GPtrArray *keys);
