/* What an earlier version of the work folder meant by its files, said in today's terms. */
#pragma once

#include "vfs/core.h"

/* Changes a tree that was resumed from a journal of version 4 or before, which a new journal must then
 * describe. It takes the lock itself. */
bool tm_restate(TmVfs *vfs, GError **error);
