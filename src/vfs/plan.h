/* The plans that the tree hands out. Those named tm_vfs_* take the lock themselves. */
#pragma once

#include "output/plan.h"
#include "vfs/vfs.h"

/* Holds up changes, but not reads, until tm_vfs_proceed. With `still` it waits for those under way. Without,
 * the files of a plan are not to be read. */
void tm_vfs_pause(TmVfs *vfs, bool still);
void tm_vfs_proceed(TmVfs *vfs);

/* Of a paused tree. It holds its blobs as versions until it is released. Unless `take_open`, it leaves out
 * the edits that are still open. The types of its items are not chosen yet. */
TmPlan *tm_vfs_plan(TmVfs *vfs, bool take_open, GError **error);

/* Within the same pause: accepts its blobs as they are, and keeps them for a power cut. */
bool tm_vfs_pledge(TmVfs *vfs, TmPlan *plan, GError **error);

/* Likewise, for a plan that is to be published, as in tm_removed_forget. */
void tm_vfs_forget_removals(TmVfs *vfs, bool keep_types);

void tm_vfs_release_plan(TmVfs *vfs, TmPlan *plan);

/* The tensor that counts for a file that nobody is writing: its own, what it was replacing, or none. */
bool tm_node_value(TmVfs *vfs, const TmNode *node, TmContent *chosen, GError **error);
