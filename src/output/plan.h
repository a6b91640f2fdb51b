/* A plan: what an output made at one moment would hold, and what it would leave out. */
#pragma once

#include "output/item.h"
#include "source/checkpoint.h"

#include <stdatomic.h>

/* A companion. All but its path are unset unless the user wrote it. */
typedef struct {
    char *path;
    TmRange range;
    uint64_t id; /* equal for the same writing, even after a resume */
    mode_t readers;
} TmPlanFile;

typedef struct {
    char *path;
    char *reason;
    uint64_t ino;
    bool scratch;
    bool stored; /* only a failed attempt is reported: the file itself is in the output */
} TmLeftOut;

typedef struct {
    atomic_uint refs;    /* ThreadSanitizer cannot see GLib's counts */
    GArray *items;       /* of TmItem, by name */
    GPtrArray *metadata; /* of GTree: each component's */
    GArray *files;       /* of TmPlanFile, by path */
    mode_t readers;      /* of the files that give it tensors or metadata, besides the source */
    GArray *left_out;    /* of TmLeftOut, in natural order */
    GPtrArray *notes;    /* what the user should hear of how it was laid out */
    GStringChunk *names;

    /* Of a mount's. Once it is released, only names and ids may be used. */
    GPtrArray *versions; /* the blobs that it holds */
    GPtrArray *open;     /* the paths of the files that it took though they are still being written */
    uint64_t changes;    /* how many the tree had seen */
    bool pledged;
    bool piled;          /* it has no source, so its payloads are meant to lie in piles */
    const char *refusal; /* why there can be none, or NULL */
} TmPlan;

/* With no items and no files, and empty metadata for each component. */
TmPlan *tm_plan_new(const TmCheckpoint *source);

/* Of the source as it is, with these companions (or NULL). */
TmPlan *tm_plan_of_source(const TmCheckpoint *source, const GPtrArray *companions);

/* Sorts items, files and what is left out, once they are all there. */
void tm_plan_sort(TmPlan *plan);

/* Adds untouched companions, unless `paths` is NULL. The files stay sorted. */
void tm_plan_add_companions(TmPlan *plan, const GPtrArray *paths);

TmPlan *tm_plan_ref(TmPlan *plan);
void tm_plan_unref(TmPlan *plan);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmPlan, tm_plan_unref)

/* Takes a reference. */
void tm_plan_set_metadata(TmPlan *plan, size_t component, GTree *metadata);

/* NULL if there is none. */
const TmItem *tm_plan_find(const TmPlan *plan, const char *name);
const TmPlanFile *tm_plan_file(const TmPlan *plan, const char *path);
