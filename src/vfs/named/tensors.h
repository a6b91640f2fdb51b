/* The tree as a set of named tensors. These take the lock themselves. */
#pragma once

#include "vfs/named/files.h"

/* Call it first. It clears away what an interrupted caller left, and gives each tensor that a mount has
 * spelled in another way its one path. */
bool tm_tensors_tidy(TmVfs *vfs, GError **error);

/* Fails if no output can hold that name. */
char *tm_tensor_path(TmVfs *vfs, const char *name, GError **error);

/* A tensor as it was at one moment. It keeps its blobs, as versions, and is read with no lock. The
 * tensor's name is the caller's string. */
typedef struct {
    TmTensor tensor;
    TmContent content;
    TmAttrs attrs;
} TmSnapshot;

/* Of what counts under that name. Fails with ENOENT if nothing does. */
bool tm_snapshot_take(TmVfs *vfs, const char *name, TmSnapshot *snapshot, GError **error);
void tm_snapshot_drop(TmVfs *vfs, TmSnapshot *snapshot);

/* Puts it at a path as a rename would, unless its bytes must be copied: then it only clears *placed. */
bool tm_snapshot_place(TmVfs *vfs, const TmSnapshot *snapshot, const char *path, bool *placed,
                       GError **error);
