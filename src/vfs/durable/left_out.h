/* Keeping what the last publish left out. */
#pragma once

#include "vfs/plan.h"

/* Moves those files out of the work folder, and adds to `lines` where they are. */
bool tm_vfs_keep_left_out(TmVfs *vfs, const TmPlan *plan, GString *lines, GError **error);
