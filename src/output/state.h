/* What the parts of an output share. Only its one writer changes it. */
#pragma once

#include "io/workdir.h"
#include "output/claims.h"

#include <stdatomic.h>

/* What the user has asked of its layout. */
typedef struct {
    uint64_t max_shard_size; /* 0 keeps the source's shards */
    bool reflink;
    char **companions; /* globs for more of them, or NULL */
} TmLayoutOptions;

typedef struct {
    char *path;     /* absolute */
    TmWorkdir work; /* with no path if it is only looked at */
    TmLayoutOptions options;
    bool is_folder;
    bool force;
    bool in_place;         /* it is the source */
    atomic_bool updating;  /* a folder stands there */
    atomic_bool published; /* we have written it, in this mount or in one that it resumes */
    TmClaims *claims;
    struct TmLayout *layout;
    struct TmModelFolder *folder; /* NULL for a single file */
    uint64_t next_stamp;          /* that it will have once what is prepared is installed */
} TmOutput;
