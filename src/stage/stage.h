/* The stage: the blobs and the journal in a work folder. Its owner's lock guards it. */
#pragma once

#include "io/log.h"
#include "io/workdir.h"
#include "stage/record.h"

#include <pthread.h>

#define TM_JOURNAL "journal"
#define TM_NEXT_JOURNAL "journal.next"

typedef struct {
    const TmWorkdir *work;
    const char *output;
    TmBlobs blobs;
    TmJournal journal;
    TmBase base;
    GStrv pins;    /* as for tm_record_base */
    bool unsynced; /* the last publish skipped syncing the blobs */

    pthread_mutex_t sync_lock; /* Linux tells only one fsync of an error */
    bool doubtful;             /* under it: an fsync of the journal has failed */
} TmStage;

/* Touches no file. `work` and `output`, the output's path, must outlive it. */
TmStage *tm_stage_new(const TmWorkdir *work, const char *output);

/* Leaves every file as it is, for the next mount. */
void tm_stage_free(TmStage *stage);

/* Whether a mount has left a journal there. */
bool tm_stage_exists(const TmWorkdir *work);

/* Opens the journal that an earlier mount left, unless the stage has one already. With no journal, the survey
 * shows no changes. */
bool tm_stage_reopen(TmStage *stage, TmSurvey *survey, GError **error);

/* For a resume: makes the blob a stub if its file, `fd`, holds one.
 * *size is that of the file, and becomes that of the blob. */
bool tm_stage_find_payload(TmStage *stage, TmBlob *blob, int fd, uint64_t *size, GError **error);

/* After a replay: clears away the files that are not in `named`, and the journal's damaged end. */
bool tm_stage_sweep(TmStage *stage, GHashTable *named, bool damaged, TmLog *log, GError **error);

/* Empties the work folder, the journal first. */
bool tm_stage_erase(TmStage *stage, GError **error);

/* Starts a journal in an empty work folder. */
bool tm_stage_begin(TmStage *stage, char *const *manifest, GError **error);

/* Makes every record so far durable. Releases `lock` meanwhile. */
bool tm_stage_sync(TmStage *stage, pthread_mutex_t *lock, GError **error);

/* Gives the blob a state that the journal must know of. If the record fails it keeps its old one, unless it
 * is damaged: this mount then knows, and a resume has the sum. */
bool tm_stage_declare(TmStage *stage, TmBlob *blob, TmBlobState state, GError **error);

/* Call before each change. If the last publish did not sync the blobs, they matter again. */
bool tm_stage_catch_up(TmStage *stage, GError **error);

/* Starts the journal that is to take over, and gives it the other's name. The latter needs no lock. */
bool tm_next_begin(TmStage *stage, const GString *lines, TmJournal *next, GError **error);
bool tm_next_promote(const TmStage *stage, GError **error);
