#include "output/layout.h"

#include "format/safetensors/index.h"
#include "format/text.h"
#include "source/discover.h"

#include <string.h>

static void shard_free(gpointer data)
{
    TmNewShard *shard = data;
    g_free(shard->name);
    g_ptr_array_unref(shard->items);
    g_free(shard);
}

static TmNewShard *add_shard(GPtrArray *shards, const char *name)
{
    TmNewShard *shard = g_new(TmNewShard, 1);
    *shard = (TmNewShard){.name = g_strdup(name), .items = g_ptr_array_new()};
    g_ptr_array_add(shards, shard);
    return shard;
}

#define LOADERS_STEMS "^(model|adapter_model|diffusion_pytorch_model)\\."

void tm_layout_follow(TmLayout *layout, const TmCheckpoint *source, bool in_place)
{
    tm_layout_clear(layout);
    layout->source = source;
    const char *lead = source->lead ? source->lead : "";
    const char *suffix = strstr(lead, TM_ARCHIVE_SUFFIX);
    guint total = 0;
    layout->stem =
        suffix && suffix > lead && tm_is_index_name(lead) ? tm_index_stem(lead) : tm_shard_stem(lead, &total);
    bool named =
        in_place || tm_is_index_name(lead) || g_regex_match_simple(LOADERS_STEMS, lead, G_REGEX_RAW, 0);
    if (!layout->stem)
        layout->stem =
            named && suffix && suffix > lead ? g_strndup(lead, (gsize)(suffix - lead)) : g_strdup("model");
    layout->index = suffix && tm_is_index_name(lead)
                        ? g_strdup(lead)
                        : g_strconcat(layout->stem, TM_ARCHIVE_SUFFIX TM_INDEX_SUFFIX, NULL);
}

void tm_layout_clear(TmLayout *layout)
{
    g_clear_pointer(&layout->stem, g_free);
    g_clear_pointer(&layout->index, g_free);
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
static void split_by_size(uint64_t limit, const GPtrArray *items, GPtrArray *shards)
{
    g_autoptr(GPtrArray) sorted = g_ptr_array_copy((GPtrArray *)items, NULL, NULL);
    g_ptr_array_sort(sorted, by_natural_name);
    TmNewShard *shard = add_shard(shards, NULL);
    uint64_t used = 0;
    for (guint i = 0; i < sorted->len; i++) {
        uint64_t size = tm_item_size(sorted->pdata[i]);
        if (shard->items->len > 0 && used + size > limit) {
            shard = add_shard(shards, NULL);
            used = 0;
        }
        g_ptr_array_add(shard->items, sorted->pdata[i]);
        used += size;
    }
    for (guint i = 0; i < shards->len; i++)
        g_ptr_array_sort(((TmNewShard *)shards->pdata[i])->items, by_name);
}

/* New tensors, and those of sources without shards, join the last shard. */
static void split_as_source(const TmCheckpoint *source, const GPtrArray *items, GPtrArray *shards)
{
    g_autoptr(GHashTable) by_file = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < source->shards->len; i++) {
        const TmShard *shard = tm_checkpoint_shard(source, i);
        if (shard->name)
            g_hash_table_insert(by_file, shard->file, add_shard(shards, shard->name));
    }
    TmNewShard *last = shards->len ? shards->pdata[shards->len - 1] : add_shard(shards, NULL);
    for (guint i = 0; i < items->len; i++) {
        TmNewShard *shard = g_hash_table_lookup(by_file, ((const TmItem *)items->pdata[i])->home);
        g_ptr_array_add((shard ? shard : last)->items, items->pdata[i]);
    }
    for (guint i = shards->len; i-- > 0 && shards->len > 1;)
        if (((TmNewShard *)shards->pdata[i])->items->len == 0)
            g_ptr_array_remove_index(shards, i);
}

static bool names_are_usable(const GPtrArray *shards)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < shards->len; i++) {
        const TmNewShard *shard = shards->pdata[i];
        if (!shard->name || strchr(shard->name, '/') || !g_str_has_suffix(shard->name, TM_ARCHIVE_SUFFIX) ||
            shard->items->len == 0 || !g_hash_table_add(seen, shard->name))
            return false;
    }
    return true;
}

GPtrArray *tm_layout_split(const TmLayout *layout, const GPtrArray *items)
{
    GPtrArray *shards = g_ptr_array_new_with_free_func(shard_free);
    if (layout->max_shard_size)
        split_by_size(layout->max_shard_size, items, shards);
    else
        split_as_source(layout->source, items, shards);
    if (names_are_usable(shards))
        return shards;
    for (guint i = 0; i < shards->len; i++) {
        TmNewShard *shard = shards->pdata[i];
        g_free(shard->name);
        shard->name = shards->len == 1 ? g_strconcat(layout->stem, TM_ARCHIVE_SUFFIX, NULL)
                                       : g_strdup_printf("%s-%05u-of-%05u" TM_ARCHIVE_SUFFIX, layout->stem,
                                                         i + 1, shards->len);
    }
    return shards;
}

static bool is_lone_name(const TmLayout *layout, const char *name)
{
    return g_str_has_prefix(name, layout->stem) &&
           strcmp(name + strlen(layout->stem), TM_ARCHIVE_SUFFIX) == 0;
}

GString *tm_layout_index(const TmLayout *layout, const GPtrArray *shards, const GPtrArray *items)
{
    if (shards->len == 1 && is_lone_name(layout, ((const TmNewShard *)shards->pdata[0])->name))
        return NULL;
    g_autoptr(GHashTable) places = g_hash_table_new(NULL, NULL);
    uint64_t total = 0;
    for (guint i = 0; i < shards->len; i++) {
        const TmNewShard *shard = shards->pdata[i];
        for (guint j = 0; j < shard->items->len; j++) {
            g_hash_table_insert(places, shard->items->pdata[j], shard->name);
            total += tm_item_size(shard->items->pdata[j]);
        }
    }
    GString *index = tm_index_begin(total);
    for (guint i = 0; i < items->len; i++)
        tm_index_add(index, ((const TmItem *)items->pdata[i])->name,
                     g_hash_table_lookup(places, items->pdata[i]));
    tm_index_finish(index);
    return index;
}

bool tm_layout_leads(const TmLayout *layout, const char *name)
{
    return is_lone_name(layout, name) || strcmp(name, layout->index) == 0;
}

bool tm_layout_owns(const TmLayout *layout, const char *name)
{
    guint total = 0;
    g_autofree char *stem = tm_shard_stem(name, &total);
    return g_strcmp0(stem, layout->stem) == 0 || tm_layout_leads(layout, name);
}
