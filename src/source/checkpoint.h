/* Opened sources: files, indexes and folders, as one set of named tensors. Immutable once open. */
#pragma once

#include "format/config.h"
#include "format/listing.h"
#include "format/names.h"
#include "format/safetensors/index.h"
#include "source/opening.h"
#include "source/store.h"

/* One checkpoint. There are several only when a folder holds several. */
typedef struct {
    char *prefix;    /* "unet/", with which the names of its tensors then begin; or "" */
    char *folder;    /* below the model's root: "unet/", or "" */
    char *lead;      /* the name there of its index or first file; NULL for a file among anything at all */
    GTree *metadata; /* of all its shards; the first that has a key decides, unless sources are combined */
    GTree *disputed; /* the keys on which its shards disagree */
    GTree *aliases;  /* from those of its metadata to the full names that --rename gives them */
    TmIndexFields index;
    unsigned shards;     /* how many files it has */
    unsigned withheld;   /* how many strings of its pickles are no metadata */
    bool foreign;        /* a file of it is not SafeTensors */
    bool salvaged;       /* it may lack tensors that its files should have */
    bool dequantized;    /* some of its tensors are not those of its files */
    bool from_mlx;       /* they were dequantized, and its metadata had that format */
    bool joined;         /* its files are those of ranks */
    bool adapter;        /* and they hold one of PEFT's */
    bool unwrapped;      /* its tensors have other names than in its files */
    TmRevision revision; /* that adapters have made necessary */
    GPtrArray *notes;    /* of strings: what to say of an output that is made from it */
} TmComponent;

/* How its config must change. */
static inline TmRevision tm_component_revision(const TmComponent *component)
{
    TmRevision revision = component->revision;
    revision.plain = component->dequantized;
    return revision;
}

/* Adds to its notes, unless they say that already. */
void tm_component_note(TmComponent *component, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* The name of its lead, were it SafeTensors; or "". */
char *tm_component_native_lead(const TmComponent *component);

/* Adds metadata to `all`, each key behind the component's prefix. */
void tm_component_add_metadata(const TmComponent *component, GTree *metadata, GTree *all);

/* One file of a component. */
typedef struct {
    TmFile *file;
    char *name; /* among its fellows; NULL if it stands alone */
    TmComponent *component;
    GTree *metadata;
} TmShard;

typedef struct {
    GArray *tensors;       /* of TmTensor, in the order of files and offsets */
    GPtrArray *shards;     /* of TmShard */
    GPtrArray *components; /* of TmComponent; never empty */
    GPtrArray *warnings;   /* of strings */
    GArray *refusals;      /* of TmRefusal, until it is open */
    GPtrArray *leases;     /* of TmLease, one for each source */
    GPtrArray *inputs;     /* of TmCheckpoint: the others that its tensors are computed from */
    GPtrArray *named;   /* of TmLease: those of all sources in their order, then of a base and of adapters */
    uint64_t computing; /* a hash of how, or 0 */
    struct TmShelf *shelf; /* as in tensor/computed/adapted.h, or NULL */
    char *root;            /* the folder of the first source's model, or NULL */
    bool whole;            /* that source was a folder */
    bool found_below;      /* and the root lies below it */
    bool combined;         /* there were several */
    bool has_codes;        /* among its tensors */
    mode_t readers;        /* of all its shards, as in io/io.h */
    mode_t folder_readers; /* of the folders that were named, or else of the shards */
    GHashTable *by_name;
    GHashTable *by_file;
    GPtrArray *borrowed; /* the encodings of tensors that now serve only as parts of others */
    TmArena arena;
} TmCheckpoint;

/* For source/open.h, which fills it and then indexes it. */
TmCheckpoint *tm_checkpoint_new(void);
TmComponent *tm_checkpoint_add_component(TmCheckpoint *checkpoint, const char *prefix);
void tm_checkpoint_add_shard(TmCheckpoint *checkpoint, TmFile *file, const char *name, TmComponent *component,
                             GTree *metadata);

/* Gives the tensors from `first` on these names, by their index, and drops those that get NULL. */
void tm_checkpoint_keep(TmCheckpoint *checkpoint, guint first, const char *const *names);

/* Fails if two tensors have one name. */
bool tm_checkpoint_index_names(TmCheckpoint *checkpoint, GError **error);

void tm_checkpoint_free(TmCheckpoint *checkpoint);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmCheckpoint, tm_checkpoint_free)

/* The readers of a folder that holds its tensors as files, whose names tell of them too. */
static inline mode_t tm_checkpoint_tree_readers(const TmCheckpoint *checkpoint)
{
    return checkpoint->readers & checkpoint->folder_readers;
}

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

/* Its path below the root, were it to lie beside its lead. */
char *tm_shard_path(const TmShard *shard);

/* NULL for a tensor from anywhere else. */
const TmShard *tm_checkpoint_shard_of(const TmCheckpoint *checkpoint, const TmTensor *tensor);

static inline const TmComponent *tm_checkpoint_component(const TmCheckpoint *checkpoint, size_t index)
{
    return checkpoint->components->pdata[index];
}

/* The index of the component whose prefix a name or a path begins with, or -1. */
int tm_checkpoint_place(const TmCheckpoint *checkpoint, const char *name);

/* Fails unless a tensor of this name could be stored. */
bool tm_checkpoint_check_name(const TmCheckpoint *checkpoint, const char *name, GError **error);

const TmTensor *tm_checkpoint_find(const TmCheckpoint *checkpoint, const char *name);

/* The tensors in the natural order of their names. */
GPtrArray *tm_checkpoint_sorted(const TmCheckpoint *checkpoint);

/* The metadata of all components, each key behind its component's prefix. */
GTree *tm_checkpoint_all_metadata(const TmCheckpoint *checkpoint);

/* Replaces `path` with where a tensor of this name is shown. */
void tm_checkpoint_path(const TmCheckpoint *checkpoint, const char *name, TmNames *names, GString *path);

/* The reverse, for a path that ends in NAME.npy. Fails if no output can hold that name. */
char *tm_checkpoint_name_at(const TmCheckpoint *checkpoint, const char *path, const TmNames *names,
                            GError **error);

/* Fails if there are several components, which cannot go into one file. */
bool tm_checkpoint_require_single(const TmCheckpoint *checkpoint, GError **error);

/* The warnings, with several that differ only in paths, names and numbers as one and a count. */
GStrv tm_checkpoint_warnings(const TmCheckpoint *checkpoint);

/* Fails unless all files beside the weights of its first so many sources are known. */
bool tm_checkpoint_require_listing(const TmCheckpoint *checkpoint, guint sources, GError **error);

/* Whether a source is remote. */
bool tm_checkpoint_is_remote(const TmCheckpoint *checkpoint);

/* The sum of the files' stamps, and a little more if its tensors are not simply theirs. */
uint64_t tm_checkpoint_stamp(const TmCheckpoint *checkpoint);
