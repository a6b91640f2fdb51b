/* The start of a mount: with a new work folder, with the one that an earlier mount left, or with none. */
#pragma once

#include "output/output.h"
#include "publish/config.h"
#include "vfs/vfs.h"

/* What a mount is made of. The output and the stage are NULL if it is read-only. */
typedef struct {
    const TmConfig *config;
    TmLog *log;
    TmOutput *output;
    TmStage *stage;
    TmCheckpoint *source;
    TmFit *fit; /* of a read-only mount; an output has its own */
    TmVfs *vfs;
    TmBase base;
    bool resumed;
    bool published; /* the output is the work of the mount that this one resumes */
    bool fresh;     /* the work folder was made by this mount */
} TmStart;

/* Takes `config` and `log`, and fills in the rest. The caller frees that even after a failure. */
bool tm_start(TmStart *start, GError **error);
