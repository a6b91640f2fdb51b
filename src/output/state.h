/* What the parts of an output share. Only its one writer changes it. */
#pragma once

#include "io/workdir.h"
#include "output/manifest.h"
#include "output/shards.h"
#include "source/fit/fit.h"
#include "source/model.h"

#include <stdatomic.h>

/* What the user has asked of its layout. */
typedef struct {
    uint64_t max_shard_size; /* 0 keeps the source's shards */
    bool reflink;
    char **companions; /* globs for more of them, or NULL */
} TmLayoutOptions;

/* Which files it has. It never changes; output/layout.h makes it. */
typedef struct {
    const TmCheckpoint *source;
    const struct TmOutput *output;
    TmLayoutOptions options;
    bool in_place; /* it is the source's own folder */
    TmFit *fit;
    uint64_t salt; /* of the recipes of shards */

    /* Unset for a single file, whose path is "". */
    TmModel *model;
    TmShardNames *names;   /* by component */
    GPtrArray *companions; /* the paths of the source's, and of any other that the output has of ours */
} TmLayout;

/* Which piles a publish seals and links into the output. It copies the others, which then stay open. */
typedef enum { TM_SEAL_NONE, TM_SEAL_GROWN, TM_SEAL_ALL } TmSealing;

typedef struct TmOutput {
    char *path;     /* absolute */
    TmWorkdir work; /* with no path if it is only looked at */
    TmLayoutOptions options;
    bool is_folder;
    bool force;
    bool in_place;         /* it is the source */
    atomic_bool updating;  /* a folder stands there */
    atomic_bool published; /* we have written it, in this mount or in one that it resumes */
    bool sums;             /* its writer may publish again, and so wants the checksums of what it writes */
    TmSealing sealing;
    TmManifest *manifest;
    TmLayout *layout;

    /* What has been prepared. */
    GPtrArray *fresh; /* the names of the files that were written */
    GPtrArray *stale; /* and of those to delete */
    uint64_t next_stamp;
    uint64_t recopied; /* the bytes that were meant to be written once, and the first reason why not */
    const char *obstacle;
} TmOutput;
