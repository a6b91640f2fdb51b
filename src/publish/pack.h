/* `pack`: one plan, made of files and not of a tree. */
#pragma once

#include "io/log.h"
#include "publish/config.h"
#include "publish/report.h"
#include "source/inputs.h"

typedef struct {
    const TmConfig *config;
    TmInputs inputs;
    TmCheckpoint *source;
    TmPlan *plan;
    TmPlan *unselected; /* with a selection: all the inputs, under their own names */
} TmPack;

/* Takes `config`, opens the inputs, and makes the plan. The caller clears it even after a failure. */
bool tm_pack_gather(TmPack *pack, char *const *paths, GError **error);

/* A `rehearsal` writes nothing. The report comes once the output has been let go. */
bool tm_pack_write(TmPack *pack, TmLog *log, TmProgress *progress, bool rehearsal, TmReport *report,
                   GError **error);

void tm_pack_clear(TmPack *pack);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmPack, tm_pack_clear)
