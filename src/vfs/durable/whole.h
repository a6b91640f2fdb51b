/* When a draft counts as whole. Its length proves nothing: a writer may set that first.
 *
 * A tensor is whole once it has been written from first byte to last. A file whose length nothing announces,
 * and an edit of a whole file, are so once their writers have let go. */
#pragma once

#include "vfs/core.h"

/* Call before a draft's bytes change. `foreign`: someone else finished it. With `resizes`, what is there
 * counts as written, and what is added does not. */
void tm_whole_begin_change(TmBlob *blob, bool foreign, bool resizes);

/* Notes bytes that were stored in a blob. `paged` is as for tm_vfs_write. */
void tm_whole_note_write(TmBlob *blob, const char *data, size_t size, uint64_t offset, bool paged);

/* Call after every change to a file's bytes, and when a writer has gone. */
void tm_whole_review(TmVfs *vfs, TmNode *node);

/* Call when `caller` closes a descriptor. Releases the lock at times. */
void tm_whole_close(TmVfs *vfs, TmHandle *handle, pid_t caller);

/* Takes a blob for whole as it is, gaps and all, unless it is damaged. */
bool tm_whole_accept(TmVfs *vfs, TmBlob *blob, GError **error);

/* Accepts it and makes it durable. Releases the lock meanwhile. */
bool tm_whole_secure(TmVfs *vfs, TmBlob *blob, GError **error);

/* Makes the file survive a power cut, as the tensor's value if it is one. Releases the lock meanwhile. */
bool tm_whole_sync(TmVfs *vfs, const TmHandle *handle, GError **error);
