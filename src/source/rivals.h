/* Which of the checkpoints in a folder are meant: those that a loader would take. All arrays are of TmFound.
 */
#pragma once

#include "format/error.h"
#include "source/found.h"

/* Whether one of them is a whole model, under a name that its loader looks for. */
bool tm_rivals_have_model(const GPtrArray *found);

/* For one folder whose `natives` have none. Moves to them each of `bins` that a loader would take, and drops
 * the shards that an interrupted conversion of it has left. */
void tm_rivals_admit(const char *folder, GPtrArray *natives, GPtrArray *bins);

/* Whether the sets of ranks' files are meant, and not the others. If so, the first gets a warning of those.
 * Fails if they have nothing to do with each other. */
bool tm_rivals_choose(const char *folder, GPtrArray *ranks, const GPtrArray *others, bool *ranks_win,
                      GError **error);
