/* What a file of the live model shows while nobody has written to it. The vfs's lock guards it. */
#pragma once

#include "output/new_file.h"
#include "output/plan.h"

typedef struct {
    char *path;    /* in the model */
    uint64_t mark; /* equal for equal contents */
    uint64_t size;
    uint64_t probe; /* of a companion, from before it was laid out */
    bool absent;    /* a companion that is not there now */
    unsigned opens;

    /* A shard has these only while it is open, so that it keeps no disk space. */
    TmNewFile *file;
    TmPlan *plan;
} TmShown;

/* Takes references. Both may be NULL. */
void tm_shown_set(TmShown *shown, TmNewFile *file, TmPlan *plan);
void tm_shown_free(TmShown *shown);

/* Gives back the blobs that a plan holds. */
void tm_plan_let_go(TmPlan *plan);

/* As tm_plan_unref, and the last reference does that too. */
void tm_plan_drop(TmPlan *plan);
