/* Bringing the tree back to where an earlier mount left it. */
#pragma once

#include "vfs/core.h"

/* Replays the journal and matches it with the staged files. `damaged` says that it lost its end. */
bool tm_resume(TmVfs *vfs, bool damaged, GError **error);
