/* The guard that TENSORMOUNT_RESUME lifts: a program that starts over must not make a change twice. */
#pragma once

#include "output/plan.h"
#include "source/selection.h"

typedef enum { TM_RERUN_TENSOR, TM_RERUN_FILE, TM_RERUN_METADATA, TM_RERUN_KINDS } TmRerunKind;

/* All zeros guards nothing. */
typedef struct {
    GHashTable *changed[TM_RERUN_KINDS]; /* by the earlier work: names, paths, and "" for the metadata */
    bool other_names;                    /* than the source's */
    bool shown;                          /* something of `changed` has been */
    bool listed;
} TmRerun;

/* Finds where a resumed plan differs from the source, as the selection (or NULL) gives that. */
bool tm_rerun_find(TmRerun *rerun, const TmPlan *plan, TmCheckpoint *source, TmSelection *selection,
                   GError **error);
void tm_rerun_clear(TmRerun *rerun);

void tm_rerun_note_shown(TmRerun *rerun, TmRerunKind kind, const char *name);

bool tm_rerun_check(const TmRerun *rerun, TmRerunKind kind, const char *name, bool removes, GError **error);

/* What has been written afresh is this run's own. */
void tm_rerun_note_changed(TmRerun *rerun, TmRerunKind kind, const char *name);
