#include "source/fit/weights.h"

#include "format/config.h"
#include "io/io.h"

#include <string.h>

/* Real configs have a few hundred, under short keys. */
enum { MAX_SIZES = 2000, MAX_PATH = 200 };

static void size_clear(gpointer size)
{
    g_free(((TmSize *)size)->path);
}

static void collect_sizes(GArray *sizes, const cJSON *config, const char *path)
{
    for (const cJSON *member = config->child; member && sizes->len < MAX_SIZES; member = member->next) {
        if (strlen(path) + strlen(member->string) > MAX_PATH || g_str_has_suffix(member->string, "2id") ||
            tm_config_is_quantization(member->string))
            continue;
        g_autofree char *inner = g_strconcat(path, member->string, cJSON_IsObject(member) ? "." : NULL, NULL);
        if (cJSON_IsObject(member))
            collect_sizes(sizes, member, inner);
        else if (tm_count_of(member) || cJSON_IsArray(member))
            g_array_append_vals(sizes, &(TmSize){g_steal_pointer(&inner), member->string, member}, 1);
    }
}

TmWeights *tm_weights_new(GArray *all, const cJSON *config, const char *format)
{
    TmWeights *weights = g_new(TmWeights, 1);
    *weights = (TmWeights){all,    g_hash_table_new(g_str_hash, g_str_equal),
                           config, g_array_new(FALSE, FALSE, sizeof(TmSize)),
                           format, .custom = tm_setting(config, "auto_map") != NULL};
    for (guint i = 0; i < all->len; i++)
        g_hash_table_insert(weights->by_name, (gpointer)tm_weights_at(weights, i)->name,
                            (gpointer)tm_weights_at(weights, i));
    g_array_set_clear_func(weights->sizes, size_clear);
    collect_sizes(weights->sizes, config, "");
    /* With only some of its sizes known, nothing could be judged. */
    if (weights->sizes->len == MAX_SIZES)
        g_array_set_size(weights->sizes, 0);
    for (const char *const *key = TM_NAMES("model_type", "architectures", "_class_name"); *key; key++)
        weights->standard |= tm_setting(config, *key) != NULL;
    return weights;
}

void tm_weights_free(TmWeights *weights)
{
    g_array_unref(weights->sizes);
    g_hash_table_unref(weights->by_name);
    g_array_unref(weights->all);
    g_free(weights);
}

const TmWeight *tm_weights_find(const TmWeights *weights, const char *name)
{
    return weights ? g_hash_table_lookup(weights->by_name, name) : NULL;
}

bool tm_share_storage(const TmTensor *a, const TmTensor *b)
{
    return a->file == b->file && a->offset == b->offset && a->dtype == b->dtype &&
           tm_tensors_same_shape(a, b);
}

static guint hash_storage(gconstpointer weight)
{
    const TmTensor *tensor = ((const TmWeight *)weight)->tensor;
    return (guint)tm_mix(tm_mix(tensor->offset, tensor->size), (uintptr_t)tensor->file);
}

static gboolean same_storage(gconstpointer a, gconstpointer b)
{
    return tm_share_storage(((const TmWeight *)a)->tensor, ((const TmWeight *)b)->tensor);
}

GHashTable *tm_storages_new(void)
{
    return g_hash_table_new(hash_storage, same_storage);
}

const cJSON *tm_weights_text_config(const TmWeights *weights, const char **path)
{
    static const char *const nested[][2] = {{"text_config", "text_config."},
                                            {"language_config", "language_config."},
                                            {"llm_config", "llm_config."}};
    for (size_t i = 0; i < G_N_ELEMENTS(nested); i++) {
        *path = nested[i][1];
        if (cJSON_IsObject(tm_setting(weights->config, nested[i][0])))
            return tm_setting(weights->config, nested[i][0]);
    }
    *path = "";
    return weights->config;
}

const cJSON *tm_weights_tying(const TmWeights *weights)
{
    const cJSON *outer = tm_setting(weights->config, "tie_word_embeddings");
    const cJSON *inner =
        tm_setting(tm_weights_text_config(weights, &(const char *){0}), "tie_word_embeddings");
    if (outer && inner && outer->type != inner->type)
        return NULL;
    return cJSON_IsBool(outer) ? outer : cJSON_IsBool(inner) ? inner : NULL;
}

const char *tm_weights_architecture(const TmWeights *weights)
{
    return tm_setting_architecture(weights->config);
}

bool tm_weights_are_causal(const TmWeights *weights)
{
    const char *name = tm_weights_architecture(weights);
    return g_str_has_suffix(name, "ForCausalLM") || g_str_has_suffix(name, "LMHeadModel");
}

static bool is_weight_of(const char *name, const char *const *layers)
{
    if (!g_str_has_suffix(name, ".weight"))
        return false;
    const char *end = name + strlen(name) - strlen(".weight");
    for (; *layers; layers++) {
        size_t length = strlen(*layers);
        if ((size_t)(end - name) >= length && memcmp(end - length, *layers, length) == 0 &&
            (end - length == name || end[-1 - (ptrdiff_t)length] == '.'))
            return true;
    }
    return false;
}

bool tm_is_embedding_name(const char *name)
{
    return is_weight_of(name, TM_NAMES("embed_tokens", "word_embeddings", "wte", "shared", "token_embedding",
                                       "tok_embeddings", "embed_in", "tokens_embed", "word_embedding",
                                       "backbone.embeddings"));
}

bool tm_is_head_name(const char *name)
{
    return is_weight_of(name, TM_NAMES("lm_head", "embed_out", "lm_head.decoder", "predictions.decoder",
                                       "vocab_projector", "ctc_head"));
}

static void misfit_clear(gpointer data)
{
    TmMisfit *misfit = data;
    g_free(misfit->kind);
    g_free(misfit->message);
}

GArray *tm_misfits_new(void)
{
    GArray *misfits = g_array_new(FALSE, FALSE, sizeof(TmMisfit));
    g_array_set_clear_func(misfits, misfit_clear);
    return misfits;
}

void tm_misfit(GArray *misfits, char *kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    TmMisfit misfit = {.message = g_strdup_vprintf(format, args)};
    va_end(args);
    misfit.kind = kind;
    g_array_append_val(misfits, misfit);
}
