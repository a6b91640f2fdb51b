/* The commands that only the program has. */
#pragma once

#include "command/commands.h"

TmRun tm_run_mount, tm_run_unmount, tm_run_ls, tm_run_cat, tm_run_extract;
