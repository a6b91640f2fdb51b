/* Opened sources: files, indexes and folders, as one set of named tensors. Immutable once open. */
#pragma once

#include "format/arena.h"
#include "format/names.h"
#include "io/file.h"

/* One checkpoint. There are several only when a folder holds several. */
struct TmComponent {
    char *prefix; /* "unet/", with which the names of its tensors then begin; or "" */
    GTree *metadata;
};

typedef struct {
    GArray *tensors;       /* of TmTensor, in the order of files and offsets */
    GPtrArray *files;      /* of TmFile */
    GPtrArray *components; /* of TmComponent; never empty */
    GPtrArray *warnings;   /* of strings */
    char *model_folder;    /* where the first source's config and tokenizer would be, or NULL */
    char *lead;            /* the index or the file that stands for the first source there */
    GHashTable *by_name;
    TmArena arena;
} TmCheckpoint;

/* `sources` ends in NULL, and may be empty. */
TmCheckpoint *tm_checkpoint_open(const char *const *sources, bool salvage, GError **error);

/* The same, but of several checkpoints in a folder it overlooks the one that is `output`. */
TmCheckpoint *tm_checkpoint_open_except(const char *const *sources, bool salvage, const char *output,
                                        GError **error);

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
void tm_checkpoint_path(const TmTensor *tensor, TmNames *names, GString *path);

/* Fails if there are several components, which cannot go into one output. */
bool tm_checkpoint_require_single(const TmCheckpoint *checkpoint, GError **error);

/* The sum of the files' stamps. */
uint64_t tm_checkpoint_stamp(const TmCheckpoint *checkpoint);
