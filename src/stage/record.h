/* The journal's records that are not of the tree. Each states a result, so that replay needs no judgement. */
#pragma once

#include "stage/blob.h"
#include "stage/journal.h"

#define TM_WORK_MAGIC "tensormount-work"

enum { TM_WORK_VERSION = 8, TM_BASE_FIELDS = 8 };
enum { TM_BASE_NONE, TM_BASE_SOURCE, TM_BASE_OUTPUT };

/* What the journal's changes apply to. */
typedef union {
    struct {
        uint64_t kind;
        uint64_t stamp;
        uint64_t command; /* a hash of the sources' paths */
        uint64_t tree;
        uint64_t existed;      /* the output was there before the first mount */
        uint64_t output_stamp; /* as we last saw or left it */
        uint64_t sample;       /* of the source; 0 if unknown */
        uint64_t selection;    /* a hash of the options that chose and renamed its tensors, or 0 */
    };
    uint64_t fields[TM_BASE_FIELDS];
} TmBase;

/* Each of these appends whole lines to `out`, and returns it. */

/* A journal's first lines. `pins` is NULL, or holds pairs of a source and what it stood for. */
GString *tm_record_base(GString *out, const TmBase *base, char *const *pins);

/* A word, and texts that end in NULL, unless `texts` is NULL. */
GString *tm_record(GString *out, const char *word, char *const *texts);

/* Its size and sum, and whether it is whole, durable or damaged. Nothing for any other, or for NULL. */
GString *tm_record_blob(GString *out, const TmBlob *blob);

/* The output is about to get this stamp. `synced` tells whether the blobs in it are durable. */
GString *tm_record_publish(GString *out, uint64_t stamp, bool synced);

/* What a journal says, apart from its changes. */
typedef struct {
    uint64_t stamp; /* the output's, as the caller has found it */
    TmBase base;
    GStrv pins;
    GStrv manifest;
    uint64_t lines;
    bool has_changes;
    bool cleared;   /* it describes the whole tree, which owes nothing to the base's own */
    bool damaged;   /* lines after the last good one were dropped */
    bool published; /* a publish has taken place */
    bool unsynced;  /* it ends in a publish that did not sync the blobs */
    bool concluded; /* and the output is that publish, so it holds all that the tree did */
} TmSurvey;

/* Keeps its stamp. */
void tm_survey_clear(TmSurvey *survey);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmSurvey, tm_survey_clear)

bool tm_survey(TmJournal *journal, TmSurvey *survey, GError **error);
