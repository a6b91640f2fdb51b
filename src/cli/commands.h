/* The commands. Each returns its exit status, and sets the error if it failed. */
#pragma once

#include "cli/console.h"
#include "cli/options.h"
#include "control/channel.h"

typedef int TmRun(TmOptions *options, TmConsole *console, GError **error);

TmRun tm_run_mount, tm_run_commit, tm_run_unmount, tm_run_status;
TmRun tm_run_ls, tm_run_cat, tm_run_extract, tm_run_pack, tm_run_check, tm_run_diff;
