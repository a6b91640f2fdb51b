/* The companions that are written in the live model.
 *
 * They are nodes like any other, in a hidden folder of the tree. Below them lie the file that was written
 * at the same path in the mount itself, and the source's. A path is *covered* if the live model changed it
 * last. Then its node there comes first, and having none means that the companion is removed.
 *
 * Paths are those of the model. Each function takes the lock, and returns 0 or an errno. */
#pragma once

#include "output/image.h"
#include "vfs/vfs.h"

/* What the tree has for a path. */
typedef struct {
    TmIno node; /* in the hidden folder, or 0 */
    bool folder;
    bool outdated; /* the mount's own file has been written since */
    bool beneath;  /* the mount or the source has a file of that path */
} TmWritten;

TmWritten tm_vfs_written(TmVfs *vfs, const char *path);

/* As tm_vfs_lookup, for a file there. */
int tm_vfs_look_up_written(TmVfs *vfs, const char *path, struct stat *st);

/* Adds the names in a folder there. */
void tm_vfs_written_names(TmVfs *vfs, const char *path, GHashTable *names);

int tm_vfs_cover(TmVfs *vfs, const char *path);

/* Gives a node the content of an image, all at once, in place of any file of that name. */
int tm_vfs_copy_in(TmVfs *vfs, TmIno parent, const char *name, const TmImage *image, mode_t readers);
