/* What the user asked of a daemon. */
#pragma once

#include "publish/config.h"

typedef struct {
    const TmConfig *session; /* with absolute paths */
    const char *name;        /* in the table of mounts */
    const char *mountpoint;  /* from tm_mount_path */
    GPtrArray *fuse_options; /* -o options that are libfuse's */
    bool foreground;
    bool debug;
    bool single_thread;
    bool no_autosave;
    bool hides_source; /* the mount point is the folder of a source, or lies above that */
} TmMountConfig;
