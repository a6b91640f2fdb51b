/* The names of the live model. A companion is a node there. With a folder output, its path below the root is
 * a second name for it, which is in no listing. */
#pragma once

#include "vfs/core.h"

/* Where a name leads. */
typedef struct {
    TmNode *folder;
    TmNode *node;   /* NULL if there is none */
    TmNode *absent; /* the one that has the name all the same, or NULL */
} TmPlace;

/* With `make_way`, the folder of a companion is made if need be; without, it may be NULL. Gives 0 or an
 * errno. */
int tm_place_find(TmVfs *vfs, TmIno parent, const char *name, bool make_way, TmPlace *place);

/* Gives 0, or the errno for making, removing or replacing what has this name. */
int tm_place_check(const TmVfs *vfs, const TmPlace *place, const char *name);

/* Likewise for writing to a node or changing its attributes. ESTALE asks for a new lookup. */
int tm_live_check(const TmVfs *vfs, const TmNode *node);

/* The file at this path of the model. It is made, with this origin, if there is none. NULL if that cannot be.
 */
TmNode *tm_live_file(TmVfs *vfs, const char *path, TmOriginKind kind);

/* Gives each of the layout's companions a node, and that its origin. */
void tm_live_add_companions(TmVfs *vfs, const TmLayout *layout);
