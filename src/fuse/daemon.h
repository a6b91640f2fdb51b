/* A mount, from start to end. */
#pragma once

#include "fuse/config.h"

/* Serves until unmounted, and returns the exit status. Unless in the foreground, the calling process
 * exits with 0 once the mount serves, and this returns in the daemon. */
int tm_daemon_run(const TmMountConfig *config);

const char *tm_fuse_version(void);
