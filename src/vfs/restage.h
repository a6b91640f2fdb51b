/* Giving a file a blob of its own, so that a change spoils nothing that others rely on. */
#pragma once

#include "vfs/core.h"

/* Gives the file a new blob with its first `keep` bytes. Releases the lock while it copies, so
 * the caller must have marked the node busy or paused the tree. */
bool tm_restage(TmVfs *vfs, TmNode *node, uint64_t keep, GError **error);
