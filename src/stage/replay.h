/* Reading the journal's records back. */
#pragma once

#include "stage/record.h"

/* What a journal says, apart from its changes. */
typedef struct {
    TmBase base;
    GStrv manifest;
    bool has_changes;
    bool cleared;   /* it describes the whole tree, which owes nothing to the base's own */
    bool damaged;   /* lines after the last good one were dropped */
    bool published; /* a publish has taken place */
    bool unsynced;  /* it ends in a publish that did not sync the blobs */
    bool concluded; /* and the output is that publish, so it holds all that the tree did */
} TmSurvey;

void tm_survey_clear(TmSurvey *survey);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmSurvey, tm_survey_clear)

/* `stamp` is the output's. */
bool tm_replay_survey(TmJournal *journal, uint64_t stamp, TmSurvey *survey, GError **error);

/* Takes the changes in turn. Each function returns false if its record does not fit. */
typedef struct {
    bool (*put)(void *data, char *from, char *path, const TmState *state);
    bool (*remove)(void *data, char *path);
    void (*clear)(void *data);
    void *data;
} TmPlayer;

/* `named` gets a reference to each blob that the records name, by file name. No blob's file is looked at. */
bool tm_replay(TmJournal *journal, TmBlobs *blobs, GHashTable *named, const TmPlayer *player, GError **error);
