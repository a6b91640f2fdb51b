/* A handle is an open file or folder. */
#pragma once

#include "vfs/holes.h"
#include "vfs/tree.h"

typedef struct TmHandle TmHandle;

struct TmHandle {
    TmNode *node;
    bool writes;
    bool reads;
    bool shown; /* it counts among the opens of what the node shows */
    pid_t opener;
    int error;      /* of the first failed write */
    TmBlob *held;   /* whose descriptor it keeps open */
    uint64_t found; /* the number of the blob that was complete when it opened, or 0 */
    uint64_t run;   /* how far it has written from the start without a gap */
    TmHoles holes;
    GArray *listing; /* of a folder: inode numbers */
};

/* All that are open. */
typedef struct TmHandles TmHandles;

TmHandles *tm_handles_new(void);

/* Also frees those still open. Their nodes go with the tree. */
void tm_handles_free(TmHandles *handles);

unsigned tm_handles_writers(const TmHandles *handles);

/* All those that write. */
GList *tm_handles_writing(const TmHandles *handles);

/* The caller holds a reference to the node meanwhile. One that is written must have its detail. */
TmHandle *tm_handle_open(TmHandles *handles, TmNode *node, bool writes);
void tm_handle_close(TmHandles *handles, TmHandle *handle);

/* tm_blob_use, after which the handle (or NULL) also keeps the descriptor open for its next call. */
bool tm_handle_use(TmHandle *handle, TmBlob *blob, GError **error);
