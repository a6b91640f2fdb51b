/* What the parts of the live model share: the present snapshot, and what a path leads to.
 *
 * Lock order: `editing`, `taking`, and then either the vfs's or `lock`. */
#pragma once

#include "io/lock.h"
#include "live/inodes.h"
#include "live/live.h"
#include "vfs/companions.h"

struct TmLive {
    TmVfs *vfs;
    const TmConfig *config;
    const TmOutput *output;
    TmInodes *inodes;
    pthread_mutex_t editing; /* a change to a companion takes several steps */

    pthread_mutex_t taking;
    TmLayout *own_layout; /* unless the output is a folder */
    GError *problem;      /* why there can be none */

    pthread_mutex_t lock;
    TmSnapshot *present; /* NULL until the first look, and after a change */
};

/* The present snapshot, in which `path` is up to date. Returns NULL and sets *failure. */
TmSnapshot *tm_live_snapshot(TmLive *live, int *failure);

typedef enum { TM_PLACE_NOTHING, TM_PLACE_FOLDER, TM_PLACE_IMAGE, TM_PLACE_NODE } TmPlaceKind;

typedef struct {
    char *path;
    TmPlaceKind kind;
    TmWritten written;
    TmSnapshot *snapshot; /* NULL where a node needs none */
    const TmShown *shown; /* NULL if that has nothing there */
} TmPlace;

/* Finds `name` in a folder of the live model or, if that is NULL, the present state of the inode's path. */
int tm_place_find(TmLive *live, TmIno ino, const char *name, TmPlace *place);
void tm_place_clear(TmPlace *place);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmPlace, tm_place_clear)

/* Of an image or a folder. */
mode_t tm_place_readers(const TmLive *live, const TmPlace *place);

/* The names in a folder, in natural order. */
GPtrArray *tm_place_names(TmLive *live, const TmPlace *folder);
