/* Changing a file's bytes. */
#pragma once

#include "vfs/core.h"

/* Sets the size of a file. `handle` may be NULL. */
int tm_truncate(TmVfs *vfs, TmNode *node, TmHandle *handle, uint64_t size);

/* Gives a file that has only its origin a blob with the same bytes. */
int tm_stage_file(TmVfs *vfs, TmNode *node);
