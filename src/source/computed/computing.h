/* What the user has asked to be computed: --merge and --lora. docs/merging.md gives the rules. */
#pragma once

#include "format/error.h"
#include "source/opening.h"
#include "tensor/computed/merges.h"

typedef struct {
    const char *name;
    TmMerger *merger;
    bool based;
} TmMergeMethod;

typedef struct {
    char *path;
    double strength;
} TmAdapterChoice;

struct TmComputing {
    const TmMergeMethod *method; /* or NULL */
    char *base;
    GArray *weights;  /* of double; empty for the default */
    double density;   /* likewise 0 */
    GPtrArray *more;  /* the sources to merge after those of a command that takes one */
    GArray *adapters; /* of TmAdapterChoice */
};

typedef enum {
    TM_GIVEN_METHOD,
    TM_GIVEN_BASE,
    TM_GIVEN_WEIGHTS,
    TM_GIVEN_DENSITY,
    TM_GIVEN_ADAPTER
} TmComputingOption;

/* Takes the value of an option, and makes *computing if it is NULL. Paths then hold in any working folder. */
bool tm_computing_add(TmComputing **computing, TmComputingOption option, const char *value, GError **error);
void tm_computing_free(TmComputing *computing);

/* How many sources it wants, or 0 for any number. */
guint tm_computing_sources(const TmComputing *computing);

/* Fails unless its options go together, and with so many sources. */
bool tm_computing_check(const TmComputing *computing, guint sources, GError **error);

/* Equal for equal options but the paths, and 0 for NULL. */
uint64_t tm_computing_hash(const TmComputing *computing);

/* Whether its base or an adapter is. It takes NULL. */
bool tm_computing_is_remote(const TmComputing *computing);
