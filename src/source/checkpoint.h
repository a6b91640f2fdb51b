/* Opened sources: files, indexes and folders, as one set of named tensors. Immutable once open. */
#pragma once

#include "format/arena.h"
#include "format/names.h"
#include "io/file.h"

/* One checkpoint. There are several only when a folder holds several. */
typedef struct {
    char *prefix; /* "unet/", with which the names of its tensors then begin; or "" */
    GTree *metadata;
} TmComponent;

/* One file of a component. */
typedef struct {
    TmFile *file;
    char *name; /* among its fellows; NULL if it stands alone */
    TmComponent *component;
} TmShard;

typedef struct {
    GArray *tensors;       /* of TmTensor, in the order of files and offsets */
    GPtrArray *shards;     /* of TmShard */
    GPtrArray *components; /* of TmComponent; never empty */
    GPtrArray *warnings;   /* of strings */
    char *model_folder;    /* where the first source's config and tokenizer would be, or NULL */
    char *lead;            /* the index or the file that stands for the first source there */
    GHashTable *by_name;
    GHashTable *by_file;
    TmArena arena;
} TmCheckpoint;

/* For source/open.h, which fills it and then indexes it. */
TmCheckpoint *tm_checkpoint_new(void);
TmComponent *tm_checkpoint_add_component(TmCheckpoint *checkpoint, const char *prefix);
void tm_checkpoint_add_shard(TmCheckpoint *checkpoint, TmFile *file, const char *name,
                             TmComponent *component);

/* Fails if two tensors have one name. */
bool tm_checkpoint_index_names(TmCheckpoint *checkpoint, GError **error);

void tm_checkpoint_free(TmCheckpoint *checkpoint);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmCheckpoint, tm_checkpoint_free)

static inline const TmTensor *tm_checkpoint_tensor(const TmCheckpoint *checkpoint, size_t index)
{
    return &g_array_index(checkpoint->tensors, TmTensor, index);
}

static inline size_t tm_checkpoint_index(const TmCheckpoint *checkpoint, const TmTensor *tensor)
{
    g_assert(tensor);
    return (size_t)(tensor - tm_checkpoint_tensor(checkpoint, 0));
}

static inline const TmShard *tm_checkpoint_shard(const TmCheckpoint *checkpoint, size_t index)
{
    return checkpoint->shards->pdata[index];
}

static inline TmFile *tm_checkpoint_file(const TmCheckpoint *checkpoint, size_t index)
{
    return tm_checkpoint_shard(checkpoint, index)->file;
}

/* NULL for a tensor from anywhere else. */
const TmShard *tm_checkpoint_shard_of(const TmCheckpoint *checkpoint, const TmTensor *tensor);

/* The metadata of the first component. */
static inline GTree *tm_checkpoint_metadata(const TmCheckpoint *checkpoint)
{
    return ((const TmComponent *)checkpoint->components->pdata[0])->metadata;
}

const TmTensor *tm_checkpoint_find(const TmCheckpoint *checkpoint, const char *name);

/* The tensors in the natural order of their names. */
GPtrArray *tm_checkpoint_sorted(const TmCheckpoint *checkpoint);

/* The metadata of all components, each key behind its component's prefix. */
GTree *tm_checkpoint_all_metadata(const TmCheckpoint *checkpoint);

/* Replaces `path` with where the tensor is shown. */
void tm_checkpoint_path(const TmCheckpoint *checkpoint, const TmTensor *tensor, TmNames *names,
                        GString *path);

/* Fails if there are several components, which cannot go into one output. */
bool tm_checkpoint_require_single(const TmCheckpoint *checkpoint, GError **error);

/* The warnings, with several that differ only in paths, names and numbers as one and a count. */
GStrv tm_checkpoint_warnings(const TmCheckpoint *checkpoint);

/* The sum of the files' stamps. */
uint64_t tm_checkpoint_stamp(const TmCheckpoint *checkpoint);
