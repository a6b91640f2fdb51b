/* A handle is an open file or folder. */
#pragma once

#include "vfs/holes.h"
#include "vfs/tree.h"

typedef struct TmHandle TmHandle;

struct TmHandle {
    TmNode *node;
    GList *writing; /* its place among those that write, or NULL */
    bool reads;
    bool shown;             /* it counts among the opens of what the node shows */
    const TmNewFile *shard; /* or the index that it shows, which never changes and so needs no lock */
    pid_t opener;
    bool closed;    /* by that process since its last write, so its release is probably on the way */
    int error;      /* of the first failed write */
    TmBlob *held;   /* whose descriptor it keeps open */
    uint64_t found; /* the number of the blob that was complete when it opened, or 0 */
    uint64_t run;   /* how far it has written from the start without a gap */
    TmHoles holes;
    GArray *listing; /* of a folder: inode numbers */
};
