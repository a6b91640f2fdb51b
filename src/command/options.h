/* The command line. One table drives parsing, -o and --help. */
#pragma once

#include "publish/config.h"
#include "tensor/difference.h"

typedef enum {
    TM_MOUNT,
    TM_COMMIT,
    TM_UNMOUNT,
    TM_STATUS,
    TM_LS,
    TM_CAT,
    TM_EXTRACT,
    TM_PACK,
    TM_CHECK,
    TM_DIFF,
    TM_COMMAND_COUNT,
} TmCommand;

typedef struct {
    TmCommand command;
    char **arguments; /* after the command's name; ends in NULL */
    int count;
    TmConfig config;         /* its paths are still as given */
    GPtrArray *fuse_options; /* -o options that are libfuse's */
    unsigned threads;        /* 0 for all */
    unsigned top;            /* likewise */
    TmTolerance tolerance;
    bool foreground;
    bool debug;
    bool single_thread;
    bool no_autosave;
    bool remount;
    bool json;
    bool stats;
    bool histogram;
    bool dry_run;
    bool discard;
    bool help;
    bool version;
} TmOptions;

/* Fails on wrong usage. */
bool tm_options_parse(TmOptions *options, int argc, char **argv, GError **error);
void tm_options_clear(TmOptions *options);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmOptions, tm_options_clear)

/* For the mount command, which has no name, it shows everything. */
char *tm_options_help(TmCommand command);
