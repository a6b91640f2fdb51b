/* The --cast options, and the types that they give. NULL stands for none. */
#pragma once

#include "output/plan.h"

typedef struct TmCasts TmCasts;

/* Takes TYPE or GLOB=TYPE. Makes *casts if it is NULL. */
bool tm_casts_add(TmCasts **casts, const char *text, GError **error);
void tm_casts_free(TmCasts *casts);

/* Whether any is `keep`: with a GLOB or without, or only without. */
bool tm_casts_keep(const TmCasts *casts, bool with_glob);

/* Whether any names a type. */
bool tm_casts_convert(const TmCasts *casts);

/* Whether they might give this tensor another type. */
bool tm_casts_change(const TmCasts *casts, const char *name, const TmDtype *type);

/* Fails if a GLOB matches none of these names, among which NULL is passed over. */
bool tm_casts_check(const TmCasts *casts, const char *const *names, size_t count, GError **error);

/* Chooses the type of each item. */
bool tm_casts_apply(const TmCasts *casts, const TmPlan *plan, TmProgress *progress, GError **error);

/* The type that the config of a component with these items (of TmItem *) should name, or NULL to leave it. */
const TmDtype *tm_casts_config_type(const GPtrArray *items);
