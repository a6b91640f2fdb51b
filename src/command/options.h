/* What a command is asked to do. One table drives the command line, -o and --help. */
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
    TM_OPEN, /* only the library has these two */
    TM_EDIT,
} TmCommand;

/* Of the program. */
#define TM_COMMAND_COUNT TM_OPEN

typedef struct {
    TmCommand command;
    char **arguments; /* after the command's name; ends in NULL */
    int count;
    TmConfig config;         /* its paths are still as given */
    GPtrArray *fuse_options; /* -o options that are libfuse's */
    unsigned threads;        /* 0 for all */
    unsigned top;            /* likewise */
    TmTolerance tolerance;
    char *plot; /* or NULL */
    bool foreground;
    bool debug;
    bool single_thread;
    bool no_autosave;
    bool remount;
    bool json;
    bool stats;
    bool histogram;
    bool summary;
    bool map;
    bool dry_run;
    bool discard;
    bool abandon; /* as TM_PUBLISH_ABANDON */
    bool lazy;    /* a mount is detached even if it is busy */
    bool help;
    bool version;
} TmOptions;

typedef struct {
    const char *name;
    const char *usage;
    int least; /* arguments */
    int most;
    const char *help;
} TmUsage;

extern const TmUsage tm_commands[];

typedef bool TmSetter(TmOptions *options, const char *value, GError **error);

typedef struct {
    const char *name;
    char letter;
    unsigned commands;    /* a bit for each that takes it */
    const char *argument; /* NULL for a flag */
    TmSetter *set;
    size_t flag; /* its offset in TmOptions */
    const char *help;
    const char *heading; /* of the group in the help that it begins, or NULL */
} TmOption;

extern const TmOption tm_options[];
extern const size_t tm_option_count;

/* These fail on wrong usage. The check comes last, and is of the whole. */
bool tm_options_apply(TmOptions *options, const TmOption *option, const char *value, GError **error);
bool tm_options_add(TmOptions *options, const char *item, GError **error); /* name[=value] */
bool tm_options_check(TmOptions *options, GError **error);

void tm_options_clear(TmOptions *options);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmOptions, tm_options_clear)
