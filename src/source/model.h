/* A model: a checkpoint's components, and the companions around them. docs/formats.md gives the rules. */
#pragma once

#include "source/checkpoint.h"

typedef struct {
    char *path; /* below the root */
    TmFile *file;
} TmCompanion;

typedef struct {
    const TmCheckpoint *checkpoint;
    GPtrArray *companions;  /* of TmCompanion, open already, as a mount may come to cover them */
    GPtrArray *left_behind; /* paths that are neither; a folder's ends in a slash */
    GHashTable *by_path;    /* of the companions */
    GHashTable *modules;    /* the folders that modules.json names -> whether their loader takes shards */
    GHashTable *folders;    /* the path of each that was looked into -> its readers */
    GRegex *writable;
} TmModel;

/* It overlooks `output`, an absolute path, unless that is the root. */
TmModel *tm_model_open(const TmCheckpoint *checkpoint, const char *output, GError **error);
void tm_model_free(TmModel *model);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmModel, tm_model_free)

/* Whether a file that the user writes at this path is a companion: one of these, or a config or a
 * tokenizer beside the weights. */
bool tm_model_takes(const TmModel *model, const char *path);

/* As a TmFolderReaders, for a TmModel. */
mode_t tm_model_folder_readers(const char *folder, const void *model);

/* Whether the component's loader would find it in shards. */
bool tm_model_may_shard(const TmModel *model, const TmComponent *component);
