/* The command line and --help, both from the table of options. */
#pragma once

#include "command/options.h"

/* Fails on wrong usage. */
bool tm_options_parse(TmOptions *options, int argc, char **argv, GError **error);

/* For the mount command, which has no name, it shows everything. */
char *tm_options_help(TmCommand command);
