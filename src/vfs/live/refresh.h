/* Keeping the live model what a publish would write.
 *
 * The first look after a change lays out a plan, and gives each file that nobody has written what it then
 * shows. A file that is open stands still, as its name goes to a new node. So does that of any shard that
 * differs, so the pages that the kernel has of a shard are never stale. */
#pragma once

#include "vfs/core.h"

/* Call before using what `name` leads to in this folder or, if that is NULL, the node itself. It may release
 * the lock, and gives 0 or an errno. */
int tm_live_refresh(TmVfs *vfs, TmIno ino, const char *name);

/* These pair up for a node that shows something. The first follows a refresh, and fails if the file is gone.
 */
bool tm_live_open(TmVfs *vfs, TmNode *node);
void tm_live_close(TmNode *node);
