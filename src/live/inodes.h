/* The inodes of the live model. Each content of a path gets its own, so what the kernel has cached for one
 * stays true, and an open file stands still. An inode holds a snapshot only while it is open.
 *
 * For any thread. */
#pragma once

#include "live/snapshot.h"
#include "vfs/handle.h"

typedef struct TmInodes TmInodes;

typedef struct {
    TmHandle base; /* with no node */
    TmIno ino;
    TmSnapshot *snapshot; /* of a file */
    const TmShown *shown;
    GArray *listing; /* of a folder */
} TmLiveHandle;

/* With the readers of the root. */
TmInodes *tm_inodes_new(mode_t readers);

/* Also frees the handles that are still open. */
void tm_inodes_free(TmInodes *inodes);

/* The attributes of what `path` holds now. `shown` is NULL for a folder. With `look_up`, the inode lasts
 * until it is forgotten. */
void tm_inodes_enter(TmInodes *inodes, const char *path, const TmShown *shown, mode_t readers, bool look_up,
                     struct stat *st);
void tm_inodes_forget(TmInodes *inodes, TmIno ino, uint64_t count);

/* A node of the tree has taken over from the present inode of `path`, and goes by its number. */
void tm_inodes_hand_over(TmInodes *inodes, const char *path, TmIno node);
TmIno tm_inodes_number(TmInodes *inodes, TmIno ino);

/* Returns its path and fills in `st`; or NULL if there is no such inode. */
char *tm_inodes_get(TmInodes *inodes, TmIno ino, struct stat *st);

/* `now` is the present snapshot, or NULL for a folder. Returns NULL if the file is gone. Sets *cached if the
 * kernel may keep its pages. */
TmLiveHandle *tm_inodes_open(TmInodes *inodes, TmIno ino, TmSnapshot *now, bool *cached);
void tm_inodes_close(TmInodes *inodes, TmLiveHandle *handle);
