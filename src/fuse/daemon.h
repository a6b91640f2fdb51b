/* A mount, from start to end. */
#pragma once

#include "vfs/vfs.h"

typedef struct {
    TmVfsConfig vfs;         /* with absolute paths */
    char *mountpoint;        /* from tm_mount_path */
    GPtrArray *fuse_options; /* -o options that are libfuse's */
    bool foreground;
    bool debug;
    bool single_thread;
    bool no_autosave;
} TmMountConfig;

/* Serves until unmounted, and returns the exit status. Unless in the foreground, the calling process
 * exits with 0 once the mount serves, and this returns in the daemon. */
int tm_daemon_run(TmMountConfig *config);

const char *tm_fuse_version(void);
