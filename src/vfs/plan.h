/* A plan: what an archive made now would hold, and what it would leave out. */
#pragma once

#include "output/plan.h"
#include "vfs/core.h"

typedef struct {
    char *path;
    char *reason;
    TmIno ino;
    bool scratch;
    bool stored; /* only a failed attempt is reported: the file itself is in the archive */
} TmLeftOut;

typedef struct {
    TmContents contents; /* once the blobs are released, its files and its items' `from` are not to be used */
    GPtrArray *notes;    /* of its layout, once it has been written */
    GArray *left_out;    /* of TmLeftOut, in natural order */
    GPtrArray *blobs;    /* that the items and the metadata come from */
    GPtrArray *open_ended; /* paths of the files that it took though they are still being written */
    GStringChunk *names;
    uint64_t changes; /* how many the mount had seen */
    bool withheld;    /* as in publish/publisher.h */
} TmPlan;

/* Needs no lock. */
TmPlan *tm_plan_of_source(const TmVfs *vfs);

/* The types of the items are not chosen yet. Holds no references to the blobs until sealed. Unless
 * `take_open`, it leaves out the files that are open-ended. It holds up changes, and releases the lock at
 * times. */
TmPlan *tm_plan_of_tree(TmVfs *vfs, bool take_open, GError **error);

/* Holds the blobs as they are, so that the plan can be written unlocked; and lets them go. */
bool tm_plan_seal(TmVfs *vfs, TmPlan *plan, GError **error);
void tm_plan_release(TmPlan *plan);

/* These need no lock. */
TmPlan *tm_plan_ref(TmPlan *plan);
void tm_plan_unref(TmPlan *plan);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmPlan, tm_plan_unref)
