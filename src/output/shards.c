#include "output/shards.h"

#include "format/text.h"
#include "source/discover.h"

#include <string.h>

#define LOADERS_STEMS "^(model|adapter_model|diffusion_pytorch_model|consolidated)\\."

static char *stem_of(const char *lead, bool own)
{
    const char *suffix = own && !strcasestr(lead, TM_ARCHIVE_SUFFIX) ? strrchr(lead, '.')
                                                                     : strcasestr(lead, TM_ARCHIVE_SUFFIX);
    guint total = 0;
    char *stem = tm_shard_stem(lead, &total);
    if (stem || !suffix || suffix == lead)
        return stem ? stem : g_strdup("model");
    if (tm_is_index_name(lead))
        return tm_index_stem(lead);
    return own || g_regex_match_simple(LOADERS_STEMS, lead, G_REGEX_RAW, 0)
               ? g_strndup(lead, (gsize)(suffix - lead))
               : g_strdup("model");
}

/* The index of the variant model.fp16 is model.safetensors.index.fp16.json. */
static char *index_of(const char *lead, const char *stem)
{
    if (strcasestr(lead, TM_ARCHIVE_SUFFIX) && tm_is_index_name(lead))
        return g_strdup(lead);
    const char *variant =
        g_regex_match_simple(LOADERS_STEMS, stem, G_REGEX_RAW, 0) ? strchr(stem, '.') : stem + strlen(stem);
    return g_strdup_printf("%.*s" TM_ARCHIVE_SUFFIX ".index%s.json", (int)(variant - stem), stem, variant);
}

TmShardNames tm_shard_names(const TmComponent *component, bool own)
{
    g_autofree char *lead = tm_component_native_lead(component);
    g_autofree char *stem = stem_of(lead, own);
    g_autofree char *index = index_of(lead, stem);
    bool keeps_suffix = own && tm_family_has_file(TM_FAMILY_SAFETENSORS, lead);
    return (TmShardNames){
        .stem = g_strconcat(component->folder, stem, NULL),
        .lone =
            g_strconcat(component->folder, stem, keeps_suffix ? strrchr(lead, '.') : TM_ARCHIVE_SUFFIX, NULL),
        .index = g_strconcat(component->folder, index, NULL),
    };
}

void tm_shard_names_clear(TmShardNames *names)
{
    g_free(names->stem);
    g_free(names->lone);
    g_free(names->index);
}

bool tm_shard_names_lead(const TmShardNames *names, const char *path)
{
    return strcmp(path, names->lone) == 0 || strcmp(path, names->index) == 0;
}

bool tm_shard_names_cover(const TmShardNames *names, const char *path)
{
    guint total = 0;
    g_autofree char *stem = tm_shard_stem(path, &total);
    return g_strcmp0(stem, names->stem) == 0 || tm_shard_names_lead(names, path);
}

static void shard_free(gpointer data)
{
    TmNewShard *shard = data;
    g_free(shard->path);
    g_ptr_array_unref(shard->items);
    g_free(shard);
}

static TmNewShard *add_shard(GPtrArray *shards)
{
    TmNewShard *shard = g_new(TmNewShard, 1);
    *shard = (TmNewShard){.items = g_ptr_array_new()};
    g_ptr_array_add(shards, shard);
    return shard;
}

static GPtrArray *number(const TmShardNames *names, GPtrArray *shards)
{
    for (guint i = 0; i < shards->len; i++) {
        TmNewShard *shard = shards->pdata[i];
        g_free(shard->path);
        shard->path = shards->len == 1 ? g_strdup(names->lone)
                                       : g_strdup_printf("%s-%05u-of-%05u" TM_ARCHIVE_SUFFIX, names->stem,
                                                         i + 1, shards->len);
    }
    return shards;
}

static int by_natural_name(gconstpointer a, gconstpointer b)
{
    return tm_compare_natural((*(const TmItem *const *)a)->name, (*(const TmItem *const *)b)->name);
}

static int by_name(gconstpointer a, gconstpointer b)
{
    return tm_item_by_name(*(const TmItem *const *)a, *(const TmItem *const *)b);
}

/* Natural order keeps each layer together. A tensor over the size gets a shard of its own. */
GPtrArray *tm_shards_by_size(const TmShardNames *names, const GPtrArray *items, uint64_t limit)
{
    GPtrArray *shards = g_ptr_array_new_with_free_func(shard_free);
    g_autoptr(GPtrArray) sorted = g_ptr_array_copy((GPtrArray *)items, NULL, NULL);
    g_ptr_array_sort(sorted, by_natural_name);
    TmNewShard *shard = add_shard(shards);
    uint64_t used = 0;
    for (guint i = 0; i < sorted->len; i++) {
        uint64_t size = tm_item_size(sorted->pdata[i]);
        if (shard->items->len > 0 && used + size > limit) {
            shard = add_shard(shards);
            used = 0;
        }
        g_ptr_array_add(shard->items, sorted->pdata[i]);
        used += size;
    }
    for (guint i = 0; i < shards->len; i++)
        g_ptr_array_sort(((TmNewShard *)shards->pdata[i])->items, by_name);
    return number(names, shards);
}

static bool names_are_usable(const GPtrArray *shards)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < shards->len; i++) {
        const TmNewShard *shard = shards->pdata[i];
        if (!shard->kept || strchr(shard->kept->name, '/') ||
            !tm_has_extension(shard->path, TM_ARCHIVE_SUFFIX) || shard->items->len == 0 ||
            !g_hash_table_add(seen, shard->path))
            return false;
    }
    return true;
}

/* New tensors, and those of sources without shards, join the last shard. */
GPtrArray *tm_shards_as_source(const TmShardNames *names, const GPtrArray *items, const TmCheckpoint *source,
                               const TmComponent *component)
{
    GPtrArray *shards = g_ptr_array_new_with_free_func(shard_free);
    g_autoptr(GHashTable) by_file = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < source->shards->len; i++) {
        const TmShard *old = tm_checkpoint_shard(source, i);
        if (!old->name || old->component != component)
            continue;
        TmNewShard *shard = add_shard(shards);
        shard->path = g_strconcat(component->folder, old->name, NULL);
        shard->kept = old;
        g_hash_table_insert(by_file, old->file, shard);
    }
    TmNewShard *last = shards->len ? shards->pdata[shards->len - 1] : add_shard(shards);
    for (guint i = 0; i < items->len; i++) {
        const TmTensor *home = ((const TmItem *)items->pdata[i])->home;
        TmNewShard *shard = home ? g_hash_table_lookup(by_file, home->file) : NULL;
        g_ptr_array_add((shard ? shard : last)->items, items->pdata[i]);
    }
    for (guint i = shards->len; i-- > 0 && shards->len > 1;)
        if (((TmNewShard *)shards->pdata[i])->items->len == 0)
            g_ptr_array_remove_index(shards, i);
    return names_are_usable(shards) ? shards : number(names, shards);
}

GPtrArray *tm_shards_as_piled(const TmShardNames *names, const TmPileRuns *runs, uint64_t limit)
{
    GPtrArray *shards = g_ptr_array_new_with_free_func(shard_free);
    for (guint i = 0; i < runs->runs->len; i++) {
        const TmPileRun *run = &g_array_index(runs->runs, TmPileRun, i);
        TmNewShard *shard = add_shard(shards);
        g_ptr_array_extend(shard->items, run->items, NULL, NULL);
        g_ptr_array_sort(shard->items, by_name);
        shard->appending = run->appending;
    }
    if (runs->rest->len)
        g_ptr_array_extend_and_steal(shards, tm_shards_by_size(names, runs->rest, limit));
    return number(names, shards);
}
