/* What an earlier version of the work folder meant by its files, said in today's terms. */
#pragma once

#include "vfs/vfs.h"

/* Changes a tree that was resumed from such a journal, which a new journal must then describe. `covered`
 * holds the paths of the companions that the live model had changed last. */
bool tm_restate(TmVfs *vfs, uint64_t version, GHashTable *covered, GError **error);
