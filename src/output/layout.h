/* The files of an output: each component's shards and index, and the companions. Laying them out writes
 * nothing, and reads no payload. */
#pragma once

#include "output/image.h"
#include "output/plan.h"
#include "output/shards.h"
#include "output/state.h"
#include "source/fit/fit.h"
#include "source/model.h"

typedef struct TmLayout TmLayout;

typedef enum {
    TM_LAYOUT_FILE,     /* one archive, whose path is "" */
    TM_LAYOUT_FOLDER,   /* a new model folder */
    TM_LAYOUT_IN_PLACE, /* the source's own, which has its companions already */
} TmLayoutKind;

/* `output` is its absolute path. The source must outlive it. */
TmLayout *tm_layout_new(TmLayoutKind kind, const TmCheckpoint *source, const char *output,
                        TmLayoutOptions options, GError **error);
void tm_layout_free(TmLayout *layout);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmLayout, tm_layout_free)

/* NULL for a file. */
const TmModel *tm_layout_model(const TmLayout *layout);

const TmCheckpoint *tm_layout_source(const TmLayout *layout);
const TmFit *tm_layout_fit(const TmLayout *layout);

/* These three are for a folder, and go by the component's index in the source. */
const TmShardNames *tm_layout_names(const TmLayout *layout, size_t component);

/* The name of its index or its one file, with these items (of TmItem *). */
char *tm_layout_lead(const TmLayout *layout, size_t component, const GPtrArray *items);

/* Whether its config states that name, and so must follow it. */
bool tm_layout_is_stated(const TmLayout *layout, size_t component);

typedef enum { TM_NEW_SHARD, TM_NEW_INDEX, TM_NEW_COPY, TM_NEW_EDIT, TM_NEW_REMOVAL } TmNewKind;

/* A companion is a copy of the source's, or an edit: one that the user wrote, or a config that follows the
 * weights. A removal is no file, but says that the source's must go. */
typedef struct {
    TmNewKind kind;
    char *path;
    const TmComponent *component; /* NULL for a companion */
    GPtrArray *items;             /* of a shard, with its metadata */
    GTree *metadata;
    GBytes *text; /* or else the range, for any other */
    TmRange range;
    TmFile *original;     /* the source's companion that it is made from, or NULL */
    const TmFile *missed; /* of a removal in place: the companion that is gone from the folder, or NULL */
    const TmDtype *dtype; /* that a config is to name, or NULL */
    char *lead;           /* likewise, its weights */
    uint64_t id;          /* of what the user wrote, or 0 */
    mode_t readers;
} TmNewFile;

/* An array of TmNewFile, each index after all shards. It points into `plan`. Adds to `notes` what the
 * user should hear of it. With `all`, it has the companions even if they are in place. */
GArray *tm_layout_files(const TmLayout *layout, const TmPlan *plan, bool all, GPtrArray *notes,
                        GError **error);

/* Appends a line for each file that loaders need and that the output does not get. `plan` may be NULL. */
void tm_layout_missing(const TmLayout *layout, const TmPlan *plan, GString *lines);

/* Whether the companion that it is made from or misses, if any, is still as it was. */
bool tm_layout_is_current(const TmLayout *layout, const TmNewFile *file);

TmImage *tm_layout_image(const TmLayout *layout, const TmNewFile *file, GError **error);
