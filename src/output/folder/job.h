/* The state of a model folder, and of one preparation of it. */
#pragma once

#include "output/layout.h"
#include "output/state.h"

typedef struct TmModelFolder TmModelFolder;

struct TmModelFolder {
    const TmOutput *output;
    const TmLayout *layout;
    const TmCheckpoint *source;
    bool in_place;
    /* Path -> a signature of a shard or an edit, in the output and as prepared. */
    GHashTable *installed;
    GHashTable *prepared;
    GPtrArray *fresh; /* the paths of the files that were written for it */
    GPtrArray *stale; /* and of those to delete */
};

typedef struct {
    TmModelFolder *folder;
    char *next;
    bool again;
    GPtrArray *notes;
    TmProgress *progress;
    GHashTable *changed; /* the components of which a shard is written or deleted */
    guint changes;       /* how many such shards there are */
} TmFolderJob;

/* Writes a file into `next`, and claims it. */
bool tm_job_write(const TmFolderJob *job, const TmNewFile *file, TmLabel label, GError **error);

/* Whether the output has a file of this name and text. */
bool tm_job_holds_text(const TmFolderJob *job, const char *name, GBytes *text);

bool tm_job_drop_if_ours(const TmFolderJob *job, const char *path, GError **error);
