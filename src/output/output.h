/* An output, file or model folder, that is always absent, old or new.
 *
 * Publishing has two steps: tm_output_prepare writes and syncs everything inside the work folder,
 * and tm_output_install renames it into place. */
#pragma once

#include "output/layout.h"
#include "source/checkpoint.h"

/* An output is a folder if its path ends in a slash, or there is a shard size. */
bool tm_output_means_folder(const char *path, TmLayoutOptions options);

/* Takes the writer's lock, and completes an installation that a crash cut short. With `force`, a file is
 * replaced whoever wrote it. */
TmOutput *tm_output_open(const char *path, TmLayoutOptions options, bool force, GError **error);

/* One that is only looked at: it takes no lock, and is not prepared but rehearsed. */
TmOutput *tm_output_look(const char *path, TmLayoutOptions options, bool force, GError **error);

void tm_output_free(TmOutput *output);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmOutput, tm_output_free)

/* Whether there is something to lose: a file, a link, or a folder that is not empty. */
bool tm_output_exists(const TmOutput *output);

/* Whether nothing has this path in it. */
bool tm_output_lacks(const TmOutput *output, const char *path);

/* The sum of the stamps of the checkpoint's files there; 0 if there are none. */
bool tm_output_stamp(const TmOutput *output, uint64_t *stamp, GError **error);

/* For an output that is this source: fails if a shard is no longer ours. */
bool tm_output_holds_ours(const TmOutput *output, const TmCheckpoint *source, GError **error);

/* Whether it is a model folder, or replaces weights that may have a config beside them. */
bool tm_output_is_model(const TmOutput *output);

/* Adds the misfits that it has with this plan. Any thread may ask. */
void tm_output_misfits(const TmOutput *output, const TmPlan *plan, TmMessages messages);

bool tm_output_prepare(TmOutput *output, const TmPlan *plan, TmProgress *progress, GError **error);

typedef struct {
    const char *path; /* the plan owns it */
    uint64_t size;
} TmListed;

/* Writes nothing, but sets the loss of the items. Appends a TmListed for each file. */
bool tm_output_rehearse(const TmOutput *output, const TmPlan *plan, GArray *listing, TmProgress *progress,
                        GError **error);

/* Sets *installed once there is no way back, which can be so even when it fails. */
bool tm_output_install(TmOutput *output, bool *installed, GError **error);

/* Once it has its layout: enters in the manifest the source there or, with `all`, whatever would be replaced.
 */
bool tm_output_claim(TmOutput *output, bool all, GError **error);

/* Removes what was prepared and not installed, or completes what is half installed. Call it
 * before each tm_output_prepare but the first. */
bool tm_output_settle(TmOutput *output, GError **error);
