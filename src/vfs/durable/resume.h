/* Bringing the tree back to where an earlier mount left it. */
#pragma once

#include "vfs/vfs.h"

/* Plays the stage's journal, and matches the tree with the staged files. It takes the lock itself. It fails
 * if the survey is concluded and they may be less than the output. */
bool tm_resume(TmVfs *vfs, const TmSurvey *survey, GError **error);
