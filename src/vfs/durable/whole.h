/* When a file counts as whole. Its length proves nothing: a writer may set that first.
 *
 * It is whole once it has been written from first byte to last, and an edit of a whole file once its writers
 * have let go of it. The journal then gets its checksum, by which a resume knows it. */
#pragma once

#include "vfs/core.h"

/* Notes bytes that were stored in a blob. `paged` is as for tm_vfs_write. */
void tm_whole_note_write(TmBlob *blob, const char *data, size_t size, uint64_t offset, bool paged);

/* Call after every change to a file's bytes, and when a writer has gone. */
void tm_whole_review(TmVfs *vfs, TmNode *node);

/* When a handle is closed or synced, after tm_gate_wait: counts the holes of a sparse copy as written. */
void tm_whole_count_holes(TmVfs *vfs, const TmHandle *handle);

/* Takes a blob for whole as it is, gaps and all. */
bool tm_whole_accept(TmVfs *vfs, TmBlob *blob, GError **error);

/* Makes the file survive a power cut, as the tensor's value if it is one. Releases the lock meanwhile. */
bool tm_whole_sync(TmVfs *vfs, TmNode *node, GError **error);

/* Before a write into a file that someone else finished: from now on it is an edit. */
void tm_whole_begin_edit(TmBlob *blob);

/* What is there counts as written, and what a resize adds does not. */
void tm_whole_end_edit(TmBlob *blob);
