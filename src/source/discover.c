#include "source/discover.h"

#include "format/json.h"
#include "format/safetensors/index.h"
#include "format/sniff.h"
#include "format/text.h"
#include "io/file.h"
#include "io/linux.h"
#include "source/store.h"

#include "source/rivals.h"
#include "source/training/ranks.h"
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

bool tm_read_index(const char *path, GBytes **text, GPtrArray **shards, GError **error)
{
    g_autoptr(GBytes) bytes =
        tm_store_read(path, TM_MAX_INDEX, "the index is over the limit of 256 MiB", error);
    if (!bytes)
        return false;
    *text = tm_json_decode(bytes, error);
    *shards = *text ? tm_index_shards(*text, error) : NULL;
    return *shards || tm_fail_prefix(error, "%s: ", path);
}

typedef struct {
    TmFamily family; /* TM_FAMILIES for the files of ranks */
    bool plain;      /* names count for nothing but their family */
    const char *output;
    GHashTable *claimed; /* the paths of the shards that indexes name */
    GPtrArray *all;
    guint *own; /* how many are of that family */
} Search;

typedef enum { INDEX_GOOD, INDEX_INCOMPLETE, INDEX_STALE, INDEX_UNRELATED, INDEX_BROKEN } IndexKind;

/* Claims the shards of an index. `lone` is the file that would stand for all of them. */
static IndexKind judge_index(const Search *search, const char *folder, const char *index, const char *lone,
                             GError **error)
{
    g_autoptr(GBytes) text = NULL;
    g_autoptr(GPtrArray) shards = NULL;
    g_autoptr(GError) problem = NULL;
    if (!tm_read_index(index, &text, &shards, &problem)) {
        if (text &&
            !memmem(g_bytes_get_data(text, NULL), g_bytes_get_size(text), "weight_map", strlen("weight_map")))
            return INDEX_UNRELATED;
        g_propagate_error(error, g_steal_pointer(&problem));
        return INDEX_BROKEN;
    }
    g_autofree char *whole = g_build_filename(folder, lone, NULL);
    bool may_yield =
        tm_store_is_file(whole) && !g_ptr_array_find_with_equal_func(shards, lone, g_str_equal, NULL);
    bool missing = false;
    for (guint i = 0; i < shards->len; i++) {
        g_autofree char *path = g_build_filename(folder, shards->pdata[i], NULL);
        missing = missing || !tm_store_mode(path);
        g_hash_table_add(search->claimed, g_canonicalize_filename(path, "/"));
    }
    if (!missing)
        return INDEX_GOOD;
    return may_yield ? INDEX_STALE : INDEX_INCOMPLETE;
}

static void add_archive(GPtrArray *here, const char *name, const char *path)
{
    guint total = 0;
    g_autofree char *stem = tm_shard_stem(name, &total);
    TmFound *found = here->len ? here->pdata[here->len - 1] : NULL;
    if (!stem || !found || found->expected != total || strcmp(found->prefix, stem) != 0) {
        if (!stem)
            stem = g_strndup(name, (gsize)(strrchr(name, '.') - name));
        found = tm_found_add(here, stem);
        found->expected = total;
    }
    g_ptr_array_add(found->files, g_strdup(path));
}

static bool is_output(const Search *search, const char *path)
{
    return search->output && tm_same_file(path, search->output);
}

/* Adds the good indexes to `here`, and the stale ones to `stale` under the names of the files that win. */
static bool scan_indexes(const Search *search, const char *folder, const GPtrArray *names, GPtrArray *here,
                         GHashTable *stale, GError **error)
{
    for (guint i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        if (name[0] == '.' || !tm_family_has_index(search->family, name))
            continue;
        g_autofree char *stem = tm_index_stem(name);
        g_autofree char *lone =
            g_strconcat(stem, search->family == TM_FAMILY_BIN ? ".bin" : TM_ARCHIVE_SUFFIX, NULL);
        g_autofree char *index = g_build_filename(folder, name, NULL);
        IndexKind kind = judge_index(search, folder, index, lone, error);
        if (kind == INDEX_BROKEN)
            return false;
        if (kind == INDEX_STALE) {
            g_hash_table_insert(stale, g_steal_pointer(&lone), g_steal_pointer(&index));
        } else if (kind != INDEX_UNRELATED) {
            TmFound *found = tm_found_add(here, stem);
            found->index = g_steal_pointer(&index);
            found->incomplete = kind == INDEX_INCOMPLETE;
        }
    }
    return true;
}

/* The checkpoints directly in a folder, each with its stem for a prefix. */
static GPtrArray *scan_files(const Search *search, const char *folder, const GPtrArray *names, GError **error)
{
    g_autoptr(GPtrArray) here = g_ptr_array_new_with_free_func(tm_found_free);
    g_autoptr(GHashTable) stale = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    if (!scan_indexes(search, folder, names, here, stale, error))
        return NULL;
    for (guint i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        if (name[0] == '.' || !tm_family_has_file(search->family, name) ||
            (!search->plain && tm_is_rank_name(name)))
            continue;
        g_autofree char *path = g_build_filename(folder, name, NULL);
        g_autofree char *key = g_canonicalize_filename(path, "/");
        if (g_hash_table_contains(search->claimed, key) || tm_store_is_folder(path) ||
            is_output(search, path))
            continue;
        add_archive(here, name, path);
        if (g_hash_table_contains(stale, name))
            ((TmFound *)here->pdata[here->len - 1])->warning = g_strdup_printf(
                "%s: some of its shards are missing, so it is passed over for the whole file beside it",
                (char *)g_hash_table_lookup(stale, name));
    }
    return g_steal_pointer(&here);
}

/* Turns each stem into a subfolder that nothing else in this folder has. */
static void name_subfolders(GPtrArray *here, const GPtrArray *names, const char *prefix, bool alone)
{
    g_autoptr(GHashTable) taken = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < names->len; i++)
        g_hash_table_add(taken, g_strdup(names->pdata[i]));
    for (guint i = 0; i < here->len; i++) {
        TmFound *found = here->pdata[i];
        g_autofree char *stem = found->prefix;
        if (stem[0] == '\0' || stem[0] == '.' || !g_hash_table_add(taken, g_strdup(stem))) {
            g_free(stem);
            stem = g_path_get_basename(tm_found_lead(found));
        }
        found->prefix = alone ? g_strdup(prefix) : g_strconcat(prefix, stem, "/", NULL);
    }
}

/* `*shadowed` tells whether a loader has found anything, here or above. */
static GPtrArray *scan_folder(const Search *search, const char *folder, const GPtrArray *names,
                              bool *shadowed, GError **error)
{
    if (search->family == TM_FAMILIES) {
        GPtrArray *sets = g_ptr_array_new_with_free_func(tm_found_free);
        tm_ranks_find(folder, names, search->plain ? "" : NULL, sets);
        return sets;
    }
    GPtrArray *here = scan_files(search, folder, names, error);
    *search->own += here ? here->len : 0;
    if (!here || search->plain || search->family != TM_FAMILY_SAFETENSORS)
        return here;
    Search older = *search;
    older.family = TM_FAMILY_BIN;
    g_autoptr(GPtrArray) bins =
        *shadowed || tm_rivals_have_model(here) ? NULL : scan_files(&older, folder, names, NULL);
    if (bins)
        tm_rivals_admit(folder, here, bins);
    /* The parts of a pipeline go along as they are. */
    *shadowed |= here->len ||
                 g_ptr_array_find_with_equal_func((GPtrArray *)names, "model_index.json", g_str_equal, NULL);
    return here;
}

static bool scan(const Search *search, const char *folder, const char *prefix, int depth, bool shadowed,
                 GError **error)
{
    GPtrArray *all = search->all;
    g_autoptr(GPtrArray) names = tm_store_list(folder, depth == 0 ? error : NULL);
    if (!names)
        return depth > 0;
    g_autoptr(GPtrArray) here = scan_folder(search, folder, names, &shadowed, error);
    if (!here)
        return false;
    guint before = all->len;
    for (guint i = 0; i < names->len && depth < TM_SEARCH_DEPTH; i++) {
        const char *name = names->pdata[i];
        g_autofree char *path = g_build_filename(folder, name, NULL);
        g_autofree char *below = g_strconcat(prefix, name, "/", NULL);
        if (name[0] != '.' && g_utf8_validate(name, -1, NULL) && tm_store_is_folder(path) &&
            !is_output(search, path) && !scan(search, path, below, depth + 1, shadowed, error))
            return false;
    }
    name_subfolders(here, names, prefix, here->len == 1 && all->len == before);
    g_ptr_array_extend_and_steal(all, g_steal_pointer(&here));
    return true;
}

static GPtrArray *search_tree(Search search, const char *folder, GError **error)
{
    g_autoptr(GHashTable) claimed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func(tm_found_free);
    guint own = 0;
    if (!scan(&(Search){search.family, search.plain, search.output, claimed, all, &own}, folder, "", 0, false,
              error))
        return NULL;
    if (search.family < TM_FAMILIES && own == 0)
        g_ptr_array_set_size(all, 0);
    return g_steal_pointer(&all);
}

static GPtrArray *search_families(Search search, const char *folder, GError **error)
{
    for (search.family = TM_FAMILY_SAFETENSORS;; search.family++) {
        g_autoptr(GPtrArray) all = search_tree(search, folder, error);
        if (!all || all->len || search.family + 1 == TM_FAMILIES)
            return g_steal_pointer(&all);
    }
}

static GPtrArray *choose(const char *folder, TmPurpose purpose, const char *output, GError **error)
{
    if (purpose == TM_FOR_FILES)
        return search_families((Search){.plain = true, .output = output}, folder, error);
    g_autoptr(GPtrArray) others = search_families((Search){.output = output}, folder, error);
    g_autoptr(GPtrArray) ranks =
        others ? search_tree((Search){TM_FAMILIES, .output = output}, folder, error) : NULL;
    bool ranks_win = false;
    if (!ranks || !tm_rivals_choose(folder, ranks, others, &ranks_win, error))
        return NULL;
    if (ranks_win)
        return g_steal_pointer(&ranks);
    /* An optimizer's state is meant only if there is nothing else. */
    if (others->len == 0)
        return search_tree((Search){TM_FAMILIES, true, .output = output}, folder, error);
    return purpose == TM_FOR_ITSELF ? choose(folder, TM_FOR_FILES, output, error) : g_steal_pointer(&others);
}

static GPtrArray *discover_folder(const char *folder, TmPurpose purpose, const char *output, GError **error)
{
    g_autoptr(GPtrArray) all = choose(folder, purpose, output, error);
    if (all && all->len == 0) {
        tm_set_error(error, ENOENT,
                     "%s: no checkpoint in this folder: it has no *.safetensors file or index, and no usual "
                     "name of PyTorch, GGUF or .npz",
                     folder);
        return NULL;
    }
    if (all && all->len == 1)
        ((TmFound *)all->pdata[0])->prefix[0] = '\0';
    return g_steal_pointer(&all);
}

/* The file of any rank stands for all. */
static bool add_ranks(const char *path, const char *name, GPtrArray *all, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autoptr(GPtrArray) names = tm_store_list(folder, error);
    if (names)
        tm_ranks_find(folder, names, name, all);
    if (all->len)
        ((TmFound *)all->pdata[0])->prefix[0] = '\0';
    return names != NULL;
}

/* As in llama.cpp, any part of a split GGUF file stands for all. */
static bool add_parts(const char *path, const char *stem, TmFound *found, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autofree char *own = g_path_get_basename(stem);
    g_autoptr(GPtrArray) names = tm_store_list(folder, error);
    for (guint i = 0; names && i < names->len; i++) {
        guint total = 0;
        g_autofree char *other = tm_family_has_file(TM_FAMILY_GGUF, names->pdata[i])
                                     ? tm_shard_stem(names->pdata[i], &total)
                                     : NULL;
        if (g_strcmp0(other, own) == 0 && total == found->expected)
            g_ptr_array_add(found->files, g_build_filename(folder, names->pdata[i], NULL));
    }
    if (found->files->len == 0)
        g_ptr_array_add(found->files, g_strdup(path));
    return names != NULL;
}

static bool discover_file(const char *path, TmPurpose purpose, GPtrArray *all, GError **error)
{
    char head[TM_SNIFF_SIZE];
    g_autoptr(TmFile) file = tm_store_open(path, error);
    if (!file || !tm_file_read(file, head, MIN(tm_file_size(file), sizeof head), 0, error))
        return false;
    g_autofree char *name = g_path_get_basename(path);
    if (purpose != TM_FOR_FILES && tm_is_rank_name(name) && !add_ranks(path, name, all, error))
        return false;
    if (all->len)
        return true;
    TmFound *found = tm_found_add(all, "");
    g_autofree char *stem =
        tm_family_has_file(TM_FAMILY_GGUF, path) ? tm_shard_stem(path, &found->expected) : NULL;
    if (stem)
        return add_parts(path, stem, found, error);
    if (tm_sniff_index(head, tm_file_size(file)))
        found->index = g_strdup(path);
    else
        g_ptr_array_add(found->files, g_strdup(path));
    return true;
}

char *tm_live_model_of(const char *source)
{
    g_autofree char *path = g_build_filename(source, TM_LIVE_NAME, NULL);
    struct stat st;
    struct statfs disk;
    bool live = lstat(path, &st) == 0 && st.st_ino == TM_LIVE_ROOT && statfs(path, &disk) == 0 &&
                disk.f_type == FUSE_SUPER_MAGIC;
    return live ? g_steal_pointer(&path) : NULL;
}

static char *adapter_in(const char *folder)
{
    static const char *const names[] = {TM_ADAPTER_STEM TM_ARCHIVE_SUFFIX, TM_ADAPTER_STEM ".bin",
                                        "pytorch_lora_weights" TM_ARCHIVE_SUFFIX, "pytorch_lora_weights.bin"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *path = g_build_filename(folder, names[i], NULL);
        if (tm_store_is_file(path))
            return g_steal_pointer(&path);
    }
    return NULL;
}

GPtrArray *tm_discover(const char *source, TmPurpose purpose, const char *output, GError **error)
{
    g_autofree char *adapter =
        purpose == TM_FOR_ADAPTER && tm_store_is_folder(source) ? adapter_in(source) : NULL;
    if (adapter)
        source = adapter;
    else if (tm_store_is_folder(source))
        return discover_folder(source, purpose, output, error);
    g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func(tm_found_free);
    return discover_file(source, purpose, all, error) ? g_steal_pointer(&all) : NULL;
}
