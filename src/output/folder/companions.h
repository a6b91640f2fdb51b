/* Which companions of a model folder to write, to leave and to delete. Unlike shards, others may edit them.
 */
#pragma once

#include "output/folder/job.h"

/* Lists the companions that the user has removed: the source's, and those that we had added. */
bool tm_companions_survey(const TmFolderJob *job, const GArray *files, GError **error);

/* After the first publish the companions there are the user's to edit, and stay unless the mount has another
 * version of them. If both have changed, the publish is refused. */
bool tm_companion_prepare(const TmFolderJob *job, const TmNewFile *file, GError **error);

/* Names what is left behind, but lies in the output all the same. It is not ours to delete. */
void tm_companions_note_remains(const TmFolderJob *job);

/* In place, a commit has replaced the source's own file for good, so taking the change back does nothing. */
void tm_companions_note_withdrawals(const TmFolderJob *job);
