#include "source/load.h"

#include "format/metadata.h"
#include "format/safetensors/index.h"
#include "format/text.h"
#include "source/store.h"
#include "source/table.h"

#include "source/training/parallel.h"
#include "source/training/shards.h"
#include "source/training/unwrap.h"
#include "tensor/encodings/tiled.h"
#include <string.h>

enum { SHARDS_AT_ONCE = 128 };

typedef struct {
    TmCheckpoint *checkpoint;
    TmComponent *component;
    TmOpening how;
    guint numbered;   /* how many shards the names of its files announce */
    bool ranks;       /* each file is one rank's */
    GTree *metadata;  /* of this source's shards so far */
    GArray *refusals; /* likewise */
    bool *lightning;
} Loader;

#define WARN(loader, ...) g_ptr_array_add((loader)->checkpoint->warnings, g_strdup_printf(__VA_ARGS__))

static TmTensor *tensor_at(const Loader *loader, guint index)
{
    return &g_array_index(loader->checkpoint->tensors, TmTensor, index);
}

static bool check_parts(const Loader *loader, TmListing *listing, const char *path, GError **error)
{
    if (listing->parts < 2 || listing->parts == loader->numbered)
        return true;
    if (loader->how.salvage)
        tm_listing_warn(listing, "it is only one of %u parts", listing->parts);
    return loader->how.salvage || tm_fail(error, EINVAL,
                                          "%s is one of %u parts, which must be named as "
                                          "NAME-00001-of-%05u.gguf; --salvage shows it alone",
                                          path, listing->parts, listing->parts);
}

static bool check_whole(const Loader *loader, TmListing *listing, const char *path, GError **error)
{
    const char *what = listing->partial ? listing->partial : tm_parallel_by_name(path);
    if (!what || loader->how.purpose == TM_FOR_FILES)
        return true;
    if (loader->how.salvage)
        tm_listing_warn(listing, "its tensors are not whole: it is %s", what);
    return loader->how.salvage || tm_fail(error, EINVAL, "%s is %s. --salvage shows the pieces", path, what);
}

/* The first value of a key stands. Adds the keys that have another to `disputed`. */
static void merge(GTree *into, GTree *from, GTree *disputed)
{
    TM_METADATA_FOREACH (pair, from) {
        const char *earlier = g_tree_lookup(into, g_tree_node_key(pair));
        if (earlier && strcmp(earlier, g_tree_node_value(pair)) != 0)
            g_tree_replace(disputed, g_strdup(g_tree_node_key(pair)), g_strdup(""));
    }
    tm_metadata_merge(into, from);
}

/* A file that lies far away then knows how far to fetch ahead. */
static void divide(const Loader *loader, TmFile *file, guint first)
{
    void *data = NULL;
    const TmFileOperations *far = tm_file_far(file, &data);
    if (!far)
        return;
    GArray *starts = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    for (guint i = first; i < loader->checkpoint->tensors->len; i++)
        g_array_append_val(starts, tensor_at(loader, i)->offset);
    far->divide(data, starts);
}

/* A file with a part of any tensor is one rank's, and the others may have its whole tensors too. */
static void adopt(const Loader *loader, TmFile *file, guint first)
{
    bool ranked = false;
    for (guint i = first; i < loader->checkpoint->tensors->len; i++)
        ranked |= tm_tile_place_of(tensor_at(loader, i)) != NULL;
    for (guint i = first; i < loader->checkpoint->tensors->len; i++) {
        TmTensor *tensor = tensor_at(loader, i);
        tensor->file = tensor->file ? tensor->file : file;
        if (ranked && !tm_tile_place_of(tensor))
            tm_tile_place(tensor, (TmPlace){.whole = tensor->shape});
    }
}

typedef struct {
    const Loader *loader;
    const char *index;
} Opener;

static TmFile *open_part(const char *name, const void *data, GError **error)
{
    const Opener *opener = data;
    g_autofree char *folder = g_path_get_dirname(opener->index);
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autoptr(GTree) metadata = tm_metadata_new();
    TmFile *file = tm_store_open(path, error);
    if (file) {
        tm_file_hold_sparingly(file);
        tm_checkpoint_add_shard(opener->loader->checkpoint, file, NULL, opener->loader->component, metadata);
    }
    return file;
}

static bool load_file(const Loader *loader, const char *path, const char *shard, GError **error)
{
    TmCheckpoint *checkpoint = loader->checkpoint;
    g_autoptr(TmFile) file = tm_store_open(path, error);
    g_autoptr(GTree) metadata = tm_metadata_new();
    g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
    TmListing listing = {checkpoint->tensors,
                         &checkpoint->arena,
                         metadata,
                         warnings,
                         loader->refusals,
                         .salvage = loader->how.salvage,
                         .strings = loader->how.metadata,
                         .ranked = loader->ranks,
                         .open_part = open_part,
                         .opener = &(Opener){loader, path}};
    guint first = checkpoint->tensors->len;
    guint refused = loader->refusals->len;
    bool native = false;
    if (!file || !tm_source_list(file, &listing, &native, error) ||
        !check_parts(loader, &listing, path, error) || !check_whole(loader, &listing, path, error)) {
        g_array_set_size(checkpoint->tensors, first);
        g_array_set_size(loader->refusals, refused);
        return false;
    }
    for (; refused < loader->refusals->len; refused++)
        g_array_index(loader->refusals, TmRefusal, refused).path = tm_file_path(file);
    adopt(loader, file, first);
    divide(loader, file, first);
    for (guint i = 0; i < warnings->len; i++)
        WARN(loader, "%s: %s", path, (char *)warnings->pdata[i]);
    loader->component->foreign |= !native;
    *loader->lightning |= listing.lightning;
    loader->component->withheld += listing.withheld;
    if (listing.caveat)
        tm_component_note(loader->component, "%s", listing.caveat);
    merge(loader->metadata, metadata, loader->component->disputed);

    tm_file_hold_sparingly(file);
    tm_checkpoint_add_shard(checkpoint, g_steal_pointer(&file), shard, loader->component, metadata);
    return true;
}

static bool load_shard(const Loader *loader, const char *path, const char *shard, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (load_file(loader, path, shard, &failure))
        return true;
    if (loader->how.salvage && failure->code != EFBIG && !tm_error_is_passing(failure)) {
        WARN(loader, "%s; this shard is skipped", failure->message);
        return true;
    }
    if (failure->code == ENOENT)
        return tm_fail(error, ENOENT, "the shard %s is missing; download it, or use --salvage for the others",
                       path);
    g_propagate_error(error, g_steal_pointer(&failure));
    return false;
}

/* Has the headers of some shards that lie far away fetched side by side: their starts, and then the rest. */
static void prepare_shards(char *const *paths, guint count)
{
    bool far = false;
    for (guint i = 0; i < count; i++)
        far |= tm_store_warm(paths[i]);
    /* Whatever fails here fails again in its turn. One failure is enough to wait for. */
    for (guint i = 0; far && i < count; i++) {
        g_autoptr(TmFile) file = tm_store_open(paths[i], NULL);
        far = file && tm_source_expect_header(file);
    }
}

static bool load_shards(const Loader *loader, const GPtrArray *paths, const GPtrArray *names, GError **error)
{
    for (guint i = 0; i < paths->len; i++) {
        if (i % SHARDS_AT_ONCE == 0)
            prepare_shards((char **)paths->pdata + i, MIN(paths->len - i, SHARDS_AT_ONCE));
        g_autofree char *own = g_path_get_basename(paths->pdata[i]);
        const char *name = names ? names->pdata[i] : own;
        if (!load_shard(loader, paths->pdata[i], loader->ranks ? NULL : name, error))
            return false;
    }
    return true;
}

/* The comparison of an index with the headers of its shards. */
typedef struct {
    GHashTable *unlisted; /* tensors, by name and shard, that the index has not named so far */
    GHashTable *files;    /* by shard name */
    guint absent;
    char *first_absent;
} Audit;

static guint hash_placed(gconstpointer tensor)
{
    return g_str_hash(((const TmTensor *)tensor)->name);
}

static gboolean same_place(gconstpointer a, gconstpointer b)
{
    const TmTensor *x = a;
    const TmTensor *y = b;
    return strcmp(x->name, y->name) == 0 && x->file == y->file;
}

static void tick_off(const char *tensor, const char *shard, void *data)
{
    Audit *audit = data;
    TmFile *file = g_hash_table_lookup(audit->files, shard);
    if (!g_hash_table_remove(audit->unlisted, &(TmTensor){.name = tensor, .file = file}) && !audit->absent++)
        audit->first_absent = g_strdup(tensor);
}

/* Of tensors with one name, keeps the one in the shard that the index names. */
static void drop_rivals(const Loader *loader, guint first, GHashTable *unlisted, const char *index)
{
    GArray *tensors = loader->checkpoint->tensors;
    g_autoptr(GHashTable) listed = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = first; i < tensors->len; i++)
        if (!g_hash_table_contains(unlisted, tensor_at(loader, i)))
            g_hash_table_add(listed, (gpointer)tensor_at(loader, i)->name);

    g_autofree const char **names = g_new0(const char *, tensors->len);
    const TmTensor *example = NULL;
    for (guint i = first; i < tensors->len; i++) {
        names[i] = tensor_at(loader, i)->name;
        if (g_hash_table_contains(unlisted, tensor_at(loader, i))) {
            example = example ? example : tensor_at(loader, i);
            names[i] = g_hash_table_contains(listed, names[i]) ? NULL : names[i];
        }
    }
    guint count = g_hash_table_size(unlisted);
    if (example)
        WARN(loader,
             "%s: the shards hold %u tensor%s that the index does not put there, such as '%.200s' in %s",
             index, count, tm_plural(count), example->name,
             tm_checkpoint_shard_of(loader->checkpoint, example)->name);
    tm_checkpoint_keep(loader->checkpoint, first, names);
}

static bool audit_index(const Loader *loader, guint first, GHashTable *files, GBytes *text, const char *index,
                        GError **error)
{
    g_autoptr(GHashTable) unlisted = g_hash_table_new(hash_placed, same_place);
    for (guint i = first; i < loader->checkpoint->tensors->len; i++) {
        TmTensor *tensor = tensor_at(loader, i);
        if (!g_hash_table_add(unlisted, tensor))
            return tm_fail(error, EINVAL, "%s: duplicate tensor name '%.200s'", tm_file_path(tensor->file),
                           tensor->name);
    }
    Audit audit = {.unlisted = unlisted, .files = files};
    TmIndexFields *fields = &loader->component->index;
    bool ok = tm_index_walk(text, tick_off, &audit, fields->metadata ? NULL : fields, error);
    if (audit.absent)
        WARN(loader, "%s: the index names %u tensor%s that their shards lack, such as '%.200s'", index,
             audit.absent, tm_plural(audit.absent), audit.first_absent);
    g_free(audit.first_absent);
    if (g_hash_table_size(unlisted) > 0)
        drop_rivals(loader, first, unlisted, index);
    return ok;
}

static bool load_indexed(const Loader *loader, const char *index, GError **error)
{
    g_autoptr(GBytes) text = NULL;
    g_autoptr(GPtrArray) shards = NULL;
    if (!tm_read_index(index, &text, &shards, error))
        return false;
    /* Not through realpath: in a cache the index is a link into a folder of nameless blobs. */
    g_autofree char *folder = g_path_get_dirname(index);
    guint first = loader->checkpoint->tensors->len;
    guint next = loader->checkpoint->shards->len;
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < shards->len; i++)
        g_ptr_array_add(paths, g_build_filename(folder, shards->pdata[i], NULL));
    if (!load_shards(loader, paths, shards, error))
        return false;
    g_autoptr(GHashTable) files = g_hash_table_new(g_str_hash, g_str_equal);
    for (; next < loader->checkpoint->shards->len; next++) {
        const TmShard *shard = tm_checkpoint_shard(loader->checkpoint, next);
        g_hash_table_insert(files, shard->name, shard->file);
    }
    return audit_index(loader, first, files, text, index, error);
}

static bool load_numbered(const Loader *loader, const TmFound *found, GError **error)
{
    if (found->files->len < found->expected) {
        g_autofree char *damage =
            g_strdup_printf("%s: only %u of its %u shards are there", (char *)found->files->pdata[0],
                            found->files->len, found->expected);
        if (!loader->how.salvage)
            return tm_fail(error, ENOENT, "%s; download the missing ones, or use --salvage", damage);
        WARN(loader, "%s", damage);
    }
    return load_shards(loader, found->files, NULL, error);
}

static bool load_ranks(const Loader *loader, const TmFound *found, GError **error)
{
    TmComponent *component = loader->component;
    guint first = loader->checkpoint->tensors->len;
    if (found->lack && !loader->how.salvage)
        return tm_fail(error, ENOENT, "%s", found->lack);
    if (found->lack)
        WARN(loader, "%s", found->lack);
    if (!load_shards(loader, found->files, NULL, error) || !tm_shards_place(loader->checkpoint, first, error))
        return false;
    component->joined = component->foreign = true;
    tm_shards_forget(component->disputed);
    if (tm_shards_forget(loader->metadata))
        tm_component_note(
            component,
            "joined %u shards, which do not say how many there should be; see that no last one is missing",
            found->files->len);
    return true;
}

static const char *prefixed(const Loader *loader, const char *name)
{
    g_autofree char *whole = g_strconcat(loader->component->prefix, name, NULL);
    return *loader->component->prefix ? tm_arena_text(&loader->checkpoint->arena, whole) : name;
}

bool tm_load(TmCheckpoint *checkpoint, TmComponent *component, const TmFound *found, TmOpening how,
             GError **error)
{
    g_autoptr(GTree) metadata = tm_metadata_new();
    g_autoptr(GArray) refusals = g_array_new(FALSE, FALSE, sizeof(TmRefusal));
    TmLoaded loaded = {checkpoint,
                       component,
                       tm_found_lead(found),
                       checkpoint->tensors->len,
                       checkpoint->shards->len,
                       refusals,
                       .metadata = metadata};
    Loader loader = {checkpoint,   component, how,      found->expected,
                     found->ranks, metadata,  refusals, &loaded.lightning};
    if (found->warning)
        WARN(&loader, "%s", found->warning);
    guint warnings = checkpoint->warnings->len;
    bool ok = false;
    if (found->index)
        ok = load_indexed(&loader, found->index, error);
    else if (found->ranks)
        ok = load_ranks(&loader, found, error);
    else if (found->expected)
        ok = load_numbered(&loader, found, error);
    else
        ok = load_file(&loader, found->files->pdata[0], NULL, error);
    ok = ok && tm_unwrap(&loaded, how, error);

    component->salvaged |= how.salvage && checkpoint->warnings->len > warnings;
    merge(component->metadata, metadata, component->disputed);
    for (guint i = loaded.first_tensor; i < checkpoint->tensors->len; i++)
        tensor_at(&loader, i)->name = prefixed(&loader, tensor_at(&loader, i)->name);
    for (guint i = 0; i < refusals->len; i++) {
        TmRefusal refusal = g_array_index(refusals, TmRefusal, i);
        refusal.name = prefixed(&loader, refusal.name);
        g_array_append_val(checkpoint->refusals, refusal);
    }
    return ok;
}
