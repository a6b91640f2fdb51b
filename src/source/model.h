/* A model: a checkpoint's components, and the companions around them. docs/companions.md gives the rules. */
#pragma once

#include "source/checkpoint.h"

typedef struct {
    char *path; /* below the root */
    TmFile *file;
} TmCompanion;

/* Something that loaders need, but that may not go along unasked. */
typedef struct {
    char *path;
    const char *reason;
} TmMissing;

/* Paths are below the root, and a folder's ends in a slash. */
typedef struct {
    const TmCheckpoint *checkpoint;
    char *root;             /* the checkpoint's, or else the folder of its file; NULL if it has none */
    GPtrArray *companions;  /* of TmCompanion, open already, as a mount may come to cover them */
    GPtrArray *left_behind; /* the paths of all else but the components */
    GArray *missing;        /* of TmMissing: some of that */
    const char *unmatched;  /* the first glob that matched nothing, or NULL */
    GHashTable *by_path;    /* of the companions */
    GHashTable *behind;     /* the set of `left_behind` */
    GHashTable *modules;    /* as in source/companions/mentions.h */
    GHashTable *folders;    /* each that was looked into -> its readers */
    GRegex *writable;
} TmModel;

/* With no companions yet; source/companions/walk.h finds them. */
TmModel *tm_model_new(const TmCheckpoint *checkpoint);
void tm_model_free(TmModel *model);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmModel, tm_model_free)

/* Fails if a glob has matched nothing. It takes NULL. */
bool tm_model_check_globs(const TmModel *model, GError **error);

/* Whether this path is a companion's, or was left behind with or without its folder. */
bool tm_model_has(const TmModel *model, const char *path);

/* Whether a file that the user writes at this path is a companion: one of these, one that is missing, or a
 * config or a tokenizer beside the weights. */
bool tm_model_takes(const TmModel *model, const char *path);

/* As a TmFolderReaders, for a TmModel. */
mode_t tm_model_folder_readers(const char *folder, const void *model);

/* Whether the component's loader would find it in shards. */
bool tm_model_may_shard(const TmModel *model, const TmComponent *component);
