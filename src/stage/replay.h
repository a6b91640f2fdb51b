/* Reading the journal's records back. */
#pragma once

#include "stage/record.h"

/* What a journal says, apart from its changes. */
typedef struct {
    uint64_t version;
    uint64_t stamp; /* the output's, as this version has it */
    TmBase base;
    GPtrArray *claims; /* of texts */
    bool has_changes;
    bool cleared;   /* it describes the whole tree, which owes nothing to the base's own */
    bool damaged;   /* lines after the last good one were dropped */
    bool published; /* it has a publish record with that stamp */
    bool unsynced;  /* it ends in a publish that did not sync the blobs */
    bool concluded; /* and the output is that publish, so it holds all that the tree did */
} TmSurvey;

void tm_survey_clear(TmSurvey *survey);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmSurvey, tm_survey_clear)

/* The output's stamp, for a journal of version 1 and for a later one. */
typedef struct {
    uint64_t v1;
    uint64_t now;
} TmStamps;

bool tm_replay_survey(TmJournal *journal, TmStamps stamps, TmSurvey *survey, GError **error);

/* Takes the changes in turn. Each function returns false if its record does not fit. */
typedef struct {
    bool (*put)(void *data, char *from, char *path, const TmState *state);
    bool (*remove)(void *data, char *path);
    void (*clear)(void *data);
    void (*cover)(void *data, const char *path, bool covered);
    void *data;
} TmPlayer;

/* `named` gets a reference to each blob that the records name, by file name. No blob's file is looked at. */
bool tm_replay(TmJournal *journal, TmBlobs *blobs, GHashTable *named, const TmPlayer *player, GError **error);
