/* Laying out the companions of a model folder.
 *
 * One that the user has not written is the source's until the first publish, and from then on, or in place,
 * the output's: others may edit it there. Either way a config follows the weights. */
#pragma once

#include "output/new_file.h"
#include "output/plan.h"
#include "output/state.h"

/* What a component's config must say. */
typedef struct {
    const TmDtype *dtype; /* or NULL, to leave it */
    const char *lead;     /* likewise: the name of its weights */
    TmRevision revision;
} TmFollowing;

/* Appends them to `files`, but for the paths in `taken`. `followings` go by component. */
bool tm_companions_lay_out(const TmLayout *layout, const TmPlan *plan, const TmFollowing *followings,
                           GHashTable *taken, GPtrArray *files, GError **error);

/* Whether a companion of this name may follow the weights. */
bool tm_companion_may_follow(const char *name);

/* Changes whenever the file does that the untouched companion at `path` would be made from. */
uint64_t tm_companion_probe(const TmLayout *layout, const char *path);

/* Appends a line for each file that loaders need and that the output does not get. `plan` may be NULL. */
void tm_companions_missing(const TmLayout *layout, const TmPlan *plan, GString *lines);
