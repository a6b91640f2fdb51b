/* Which of the checkpoints in a folder are meant: those that a loader would take. All arrays are of TmFound.
 */
#pragma once

#include "source/found.h"

/* Whether one of them is a whole model, under a name that its loader looks for. */
bool tm_rivals_have_model(const GPtrArray *found);

/* For one folder whose `natives` have none. Moves to them each of `bins` that a loader would take, and drops
 * the shards that an interrupted conversion of it has left. */
void tm_rivals_admit(GPtrArray *natives, GPtrArray *bins);

/* Whether the sets of ranks' files are meant, and not the others. If so, the first gets a warning of those.
 */
bool tm_rivals_prefer_ranks(GPtrArray *ranks, const GPtrArray *others);
