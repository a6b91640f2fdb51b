/* The commands that need no terminal and no FUSE. Each returns its exit status, and sets the error if it
 * failed. */
#pragma once

#include "command/console.h"
#include "command/options.h"
#include "control/channel.h"

typedef int TmRun(TmOptions *options, TmConsole *console, GError **error);

TmRun tm_run_pack, tm_run_check, tm_run_diff;
TmRun tm_run_commit, tm_run_status;

/* The working folder stays as it is, and so may keep the mount busy. */
TmRun tm_unmount;
