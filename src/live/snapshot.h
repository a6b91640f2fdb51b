/* A snapshot: the model folder that a publish would have written at one moment. It never changes, and holds
 * the blobs that it reads from. For any thread that does not hold the vfs's lock. */
#pragma once

#include "output/cast.h"
#include "output/layout.h"
#include "vfs/vfs.h"

typedef struct TmSnapshot TmSnapshot;

/* A file or a folder of it. */
typedef struct {
    const TmNewFile *file; /* NULL for a folder */
    TmImage *image;
    uint64_t mark;    /* equal for equal contents, within one process */
    GPtrArray *names; /* in a folder */
    mode_t readers;
} TmShown;

/* The layout and the casts must outlive it. */
TmSnapshot *tm_snapshot_take(TmVfs *vfs, const TmLayout *layout, const TmCasts *casts, GError **error);

TmSnapshot *tm_snapshot_ref(TmSnapshot *snapshot);

/* Leaves the files of the blobs to the next tm_reap. */
void tm_snapshot_unref(TmSnapshot *snapshot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmSnapshot, tm_snapshot_unref)

/* Whether the tree has changed since. It takes no lock. */
bool tm_snapshot_is_past(const TmSnapshot *snapshot);

/* Whether the disk has lost one of its blobs since, or someone has edited a companion. */
bool tm_snapshot_is_spoiled(const TmSnapshot *snapshot);

/* NULL if there is none. The root's path is "". */
const TmShown *tm_snapshot_find(const TmSnapshot *snapshot, const char *path);

/* Fails if a source that this file reads from has changed. */
bool tm_shown_check(const TmShown *shown, GError **error);
