/* Bringing the tree back to where an earlier mount left it. */
#pragma once

#include "vfs/core.h"

/* Applies a journal's changes to the source's tree. `named` is as for tm_replay. */
bool tm_resume_tree(TmVfs *vfs, TmJournal *journal, TmBlobs *blobs, GHashTable *named, GError **error);

/* Does that with the stage's journal, and matches the tree with the staged files. It takes the lock itself.
 * It fails if the survey is concluded and they may be less than the output. */
bool tm_resume(TmVfs *vfs, const TmSurvey *survey, GError **error);
