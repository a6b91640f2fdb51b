#include "source/fit/counts.h"

#include <string.h>

/* Words of keys that choose among the layers, or give their sizes. */
#define NO_COUNTS \
    TM_NAMES("window", "kernel", "period", "offset", "interval", "index", "feature_layer", "_input", "rope")

enum { MAX_USUAL = 64, MAX_LIST = 1000 };

static bool has_any(const char *text, const char *const *words)
{
    while (*words && !strstr(text, *words))
        words++;
    return *words != NULL;
}

static TmPart role_of(const char *path)
{
    TmPart role = {TM_TEXT, TM_EITHER};
    if (has_any(path, TM_NAMES("vision", "visual")))
        role.medium = TM_VISION;
    else if (has_any(path, TM_NAMES("audio", "speech")))
        role.medium = TM_AUDIO;
    const char *encoder = g_strrstr(path, "encoder");
    const char *decoder = g_strrstr(path, "decoder");
    if (encoder || decoder)
        role.side = !decoder || (encoder && encoder > decoder) ? TM_ENCODER : TM_DECODER;
    return role;
}

static void add_other(TmCounts *counts, uint64_t value)
{
    g_hash_table_add(counts->other, GUINT_TO_POINTER((guint)MIN(value, G_MAXUINT)));
}

/* A list may have an item for each layer, or for its MLP too, or a number of layers for each stage. */
static void add_list(TmCounts *counts, const cJSON *list)
{
    uint64_t length = 0;
    uint64_t sum = 0;
    uint64_t mlps = 0;
    for (const cJSON *item = list->child; item && length < MAX_LIST; item = item->next, length++) {
        sum += tm_count_of(item);
        mlps += g_strcmp0(cJSON_GetStringValue(item), "mlp") == 0;
    }
    add_other(counts, sum);
    add_other(counts, length);
    add_other(counts, length - mlps);
    for (const cJSON *item = list->child; item && length < MAX_LIST / 100; item = item->next)
        add_other(counts, tm_count_of(item));
}

TmCounts tm_counts_find(const TmWeights *weights)
{
    TmCounts counts = {g_array_new(FALSE, FALSE, sizeof(TmCount)), g_hash_table_new(NULL, NULL), 0};
    for (guint i = 0; i < weights->sizes->len; i++) {
        const TmSize *size = tm_weights_size(weights, i);
        uint64_t value = tm_count_of(size->value);
        bool usual =
            g_strv_contains(TM_NAMES("num_hidden_layers", "n_layer", "n_layers", "num_layers", "layers",
                                     "depth", "num_single_layers", "encoder_layers", "decoder_layers",
                                     "num_encoder_layers", "num_decoder_layers", "decoder_num_hidden_layers"),
                            size->key);
        if (has_any(size->path, TM_NAMES("nextn", "mtp")) &&
            has_any(size->key, TM_NAMES("layers", "modules"))) {
            counts.extra = MAX(counts.extra, value);
            add_other(&counts, value);
        } else if (usual && value && counts.usual->len < MAX_USUAL) {
            g_array_append_vals(counts.usual, &(TmCount){size->path, value, role_of(size->path)}, 1);
        } else if (has_any(size->key, TM_NAMES("layer", "depth", "block")) &&
                   !has_any(size->key, NO_COUNTS)) {
            if (value)
                add_other(&counts, value);
            else
                add_list(&counts, size->value);
        }
    }
    /* A decoder of masks counts its first prediction as a layer. */
    if (tm_setting(weights->config, "mask_feature_size") || tm_setting(weights->config, "mask_dim"))
        add_other(&counts, tm_setting_count(weights->config, "decoder_layers") - 1);
    return counts;
}

void tm_counts_clear(TmCounts *counts)
{
    g_clear_pointer(&counts->usual, g_array_unref);
    g_clear_pointer(&counts->other, g_hash_table_unref);
}

GPtrArray *tm_counts_of(const TmCounts *counts, const TmStack *stack)
{
    TmPart role = role_of(stack->prefix);
    GPtrArray *nearest = g_ptr_array_new();
    /* A model that only sees or hears need not say so in its keys. */
    bool stated = false;
    for (guint i = 0; i < counts->usual->len; i++)
        stated |= g_array_index(counts->usual, TmCount, i).role.medium == role.medium;
    for (int exact = 1; exact >= 0 && nearest->len == 0; exact--)
        for (guint i = 0; i < counts->usual->len; i++) {
            const TmCount *count = &g_array_index(counts->usual, TmCount, i);
            if ((stated ? count->role.medium == role.medium : !strchr(count->path, '.')) &&
                (exact ? count->role.side == role.side : !count->role.side || !role.side))
                g_ptr_array_add(nearest, (gpointer)count);
        }
    return nearest;
}

const TmCount *tm_counts_at(const TmCounts *counts, const char *path)
{
    for (guint i = 0; i < counts->usual->len; i++)
        if (strcmp(g_array_index(counts->usual, TmCount, i).path, path) == 0)
            return &g_array_index(counts->usual, TmCount, i);
    return NULL;
}

bool tm_count_fits(const TmCounts *counts, const TmCount *count, const TmStack *stack)
{
    return stack->count >= count->value && stack->count <= count->value + counts->extra;
}
