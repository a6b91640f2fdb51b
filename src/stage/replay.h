/* Reading the journal's records back. */
#pragma once

#include "vfs/tree.h"

/* What a journal says, apart from the tree. */
typedef struct {
    TmBase base;
    bool has_changes;
    bool damaged;   /* lines after the last good one were dropped */
    bool published; /* it has a publish record with the stamp that was asked about */
    bool concluded; /* that publish was the last, and a restart may have cost the blobs since */
    bool unsynced;  /* the last publish did not sync the blobs */
} TmSurvey;

/* `stamp` is the output's. Needs no tree. */
bool tm_replay_survey(TmJournal *journal, uint64_t stamp, TmSurvey *survey, GError **error);

/* Applies the records to the source's tree. `blobs` gets a reference to each blob that they name,
 * by file name. No blob's file is looked at. */
bool tm_replay(TmVfs *vfs, TmJournal *journal, GHashTable *blobs, GError **error);
