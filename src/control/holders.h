/* Who keeps a mount busy. */
#pragma once

#include "control/mounts.h"

/* The processes that have a file open or mapped there, or their working folder, as "python (pid 7)". It
 * finds only those that we may look into. */
GPtrArray *tm_mount_holders(const TmMountInfo *mount);
