/* The plan of `pack`, which is made of files and not of a tree. */
#pragma once

#include "publish/config.h"
#include "source/inputs.h"

typedef struct {
    const TmConfig *config;
    TmInputs inputs;
    TmCheckpoint *source; /* all checkpoints among the inputs; with --replace, one */
    GPtrArray *patches;   /* of TmCheckpoint: the others, whose tensors then count as written */
    GArray *origins;      /* of guint: the input that each number of tm_item_other_id came from */
    TmPlan *plan;
    TmPlan *given; /* the inputs before they are chosen, renamed or replaced; empty if none can be */
} TmPack;

/* Takes `config`, opens the inputs, and makes the plan. The caller clears it even after a failure. */
bool tm_pack_gather(TmPack *pack, char *const *paths, GError **error);

void tm_pack_clear(TmPack *pack);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmPack, tm_pack_clear)
