/* libfuse's low-level operations, each handed to the vfs. Their user data is a TmServer. */
#pragma once

#include "fuse/server.h"

extern const struct fuse_lowlevel_ops tm_operations;
