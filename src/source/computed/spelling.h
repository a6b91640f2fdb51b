/* Which parameter a name in an adapter means. A library spells it otherwise in memory than in its files. */
#pragma once

#include "source/computed/host.h"

/* NULL if the host has none that a loader would give this name. With `flat`, underscores may stand for dots.
 */
TmParameter *tm_spelling_find(TmHost *host, const char *name, bool flat);
