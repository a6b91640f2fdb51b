/* The misfits of a model that is being written. */
#pragma once

#include "output/layout.h"
#include "source/fit/fit.h"

/* `folder` is where its configs are, unless the user has written them; NULL while they are still the
 * source's. For an archive it is the folder of the source, which it replaces. */
void tm_misfits_find(const TmLayout *layout, const TmPlan *plan, const char *folder, TmMessages messages);
