/* What the operations on open files share. */
#pragma once

#include "vfs/tree.h"

/* tm_blob_use, after which the handle also keeps the descriptor open for its next call. */
bool tm_handle_use(TmVfs *vfs, TmHandle *handle, TmBlob *blob, GError **error);

/* Sets the size of a file. `handle` may be NULL. */
int tm_truncate(TmVfs *vfs, TmNode *node, TmHandle *handle, uint64_t size);

/* Logs the error under the node's path and returns its errno. */
int tm_node_failure(TmVfs *vfs, const TmNode *node, const GError *error);

void tm_handle_free(TmVfs *vfs, TmHandle *handle);
