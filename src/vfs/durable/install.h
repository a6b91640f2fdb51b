/* The tree's part in a publish: a resume must find what the output has. These take the lock themselves, and
 * take a pledged plan. */
#pragma once

#include "output/output.h"
#include "vfs/plan.h"

/* Makes the plan's blobs and every name durable, for a plan that is not published. */
bool tm_vfs_secure(TmVfs *vfs, const TmPlan *plan, GError **error);

/* After a failure to write it: finds the blobs that the disk has lost, so that the next plan leaves them out.
 */
void tm_vfs_check_plan(TmVfs *vfs, const TmPlan *plan);

/* As tm_output_install, with the journal told first. `last`: the work folder is about to go. In place the
 * mount goes on reading the old files, and the plan must stay until the next is installed. */
bool tm_vfs_install(TmVfs *vfs, TmOutput *output, const TmPlan *plan, bool last, TmProgress *progress,
                    bool *installed, GError **error);

/* Replaces the journal with one that describes the whole tree. */
bool tm_vfs_record_anew(TmVfs *vfs, GError **error);
