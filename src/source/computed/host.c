#include "source/computed/host.h"

#include "format/metadata.h"
#include "source/computed/ends.h"
#include "source/computed/sgm.h"
#include "source/fit/fit.h"
#include "tensor/computed/formula.h"

#include <string.h>

/* transformers has changed these starts of names between versions, and keeps the old ones in files. */
static const char *const respelled[][2] = {
    {"text_model.", ""},
    {"text_model_", ""},
    {"", "text_model."},
    {"model.language_model.", "language_model.model."},
    {"model.language_model.", "model."},
    {"language_model.model.", "model.language_model."},
    {"model.layers.", "model.language_model.layers."},
    {"model.vis", "vis"},
    {"model.multi_modal_", "multi_modal_"},
    {"model.audio_", "audio_"},
};

/* transformers 5 names these parts otherwise in memory, where PEFT sees them, than in files. */
static const char *const renamed[][2] = {
    {"layers.", "encoder.layer."},
    {"attention.q_proj", "attention.attention.query"},
    {"attention.k_proj", "attention.attention.key"},
    {"attention.v_proj", "attention.attention.value"},
    {"attention.attention.", "attention.self."},
    {"attention.o_proj", "attention.output.dense"},
    {"mlp.fc1", "intermediate.dense"},
    {"mlp.fc2", "output.dense"},
    {".mlp.gate.", ".block_sparse_moe.gate."},
    {"lm_head.", "embed_out."},
};

TmParameter *tm_host_parameter(TmHost *host, const TmTensor *tensor)
{
    g_ptr_array_add(host->owned, g_memdup2(&(TmParameter){tensor, .now = *tensor}, sizeof(TmParameter)));
    return host->owned->pdata[host->owned->len - 1];
}

static GHashTable *new_table(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

TmHost *tm_host_new(TmCheckpoint *checkpoint, TmComponent *component, GError **error)
{
    g_autofree char *path =
        checkpoint->root ? g_build_filename(checkpoint->root, component->folder, "config.json", NULL) : NULL;
    g_autoptr(GBytes) text = NULL;
    if (path && !tm_store_read_config(path, &text, error))
        return NULL;
    cJSON *config = tm_fit_parse(text, (TmRevision){0});
    TmHost *host = g_new(TmHost, 1);
    *host = (TmHost){checkpoint,
                     component,
                     config ? config : cJSON_CreateObject(),
                     .tops = new_table(),
                     .parameters = g_hash_table_new(g_str_hash, g_str_equal),
                     .owned = g_ptr_array_new_with_free_func(g_free)};
    GArray *all = g_array_new(FALSE, FALSE, sizeof(TmWeight));
    for (guint i = 0; i < checkpoint->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(checkpoint, i);
        if (!g_str_has_prefix(tensor->name, component->prefix))
            continue;
        const char *name = tensor->name + strlen(component->prefix);
        g_array_append_vals(all, &(TmWeight){name, tensor, tensor->dtype}, 1);
        g_hash_table_add(host->tops, g_strndup(name, strcspn(name, ".")));
    }
    host->weights = tm_weights_new(all, host->config, NULL);
    tm_ends_find(host);
    return host;
}

void tm_host_free(TmHost *host)
{
    g_ptr_array_unref(host->owned);
    g_hash_table_unref(host->parameters);
    g_hash_table_unref(host->tops);
    g_clear_pointer(&host->flat, g_hash_table_unref);
    tm_weights_free(host->weights);
    cJSON_Delete(host->config);
    g_free(host);
}

static char *flattened(const char *name)
{
    return g_strdelimit(g_strdup(name), ".", '_');
}

/* A name that two would have is neither's. */
static const char *unflatten(TmHost *host, const char *name)
{
    for (guint i = host->flat ? G_MAXUINT : 0; i < host->weights->all->len; i++) {
        host->flat = host->flat ? host->flat : new_table();
        const char *own = tm_weights_at(host->weights, i)->name;
        char *key = flattened(own);
        g_hash_table_insert(host->flat, key, g_hash_table_contains(host->flat, key) ? NULL : (char *)own);
    }
    g_autofree char *key = flattened(name);
    return host->flat ? g_hash_table_lookup(host->flat, key) : NULL;
}

static TmParameter *find_as(TmHost *host, const char *start, const char *rest, bool flat)
{
    g_autofree char *spelled = g_strconcat(start, rest, NULL);
    const char *name = flat ? unflatten(host, spelled) : spelled;
    TmParameter *known = name ? g_hash_table_lookup(host->parameters, name) : NULL;
    const TmWeight *weight = name && !known ? tm_weights_find(host->weights, name) : NULL;
    if (weight)
        g_hash_table_insert(host->parameters, (char *)weight->name,
                            known = tm_host_parameter(host, weight->tensor));
    return known;
}

/* A model with a head has the one without in an attribute. Either may be the one in the file. */
static TmParameter *find_nested(TmHost *host, const char *name)
{
    g_autofree char *top = g_strndup(name, strcspn(name, "."));
    const char *below = name + strlen(top) + (name[strlen(top)] != '\0');
    if (g_hash_table_contains(host->tops, top))
        return NULL;
    TmParameter *found =
        strchr(below, '.') && !g_str_has_prefix(top, "text_encoder") ? find_as(host, "", below, false) : NULL;
    GHashTableIter tops;
    g_hash_table_iter_init(&tops, host->tops);
    for (gpointer each = NULL;
         g_hash_table_size(host->tops) < 64 && g_hash_table_iter_next(&tops, &each, NULL);) {
        g_autofree char *start = g_strconcat(each, ".", NULL);
        TmParameter *other = find_as(host, start, name, false);
        if (found && other && other != found)
            return NULL;
        found = other ? other : found;
    }
    return found;
}

/* Tries each choice of the renamings from `first` on. */
static TmParameter *find_renamed(TmHost *host, const char *name, size_t first)
{
    TmParameter *found = NULL;
    for (size_t i = first; !found && i < G_N_ELEMENTS(renamed); i++) {
        g_autoptr(GString) other = g_string_new(name);
        if (!g_string_replace(other, renamed[i][0], renamed[i][1], 1))
            continue;
        found = find_as(host, "", other->str, false);
        found = found ? found : find_nested(host, other->str);
        found = found ? found : find_renamed(host, other->str, i + 1);
    }
    return found;
}

TmParameter *tm_host_find(TmHost *host, const char *name, bool flat)
{
    TmParameter *found = find_as(host, "", name, flat);
    for (size_t i = 0; !found && i < G_N_ELEMENTS(respelled); i++)
        if (g_str_has_prefix(name, respelled[i][0]))
            found = find_as(host, respelled[i][1], name + strlen(respelled[i][0]), flat);
    if (!found && flat) {
        g_autofree char *key = flattened(name);
        g_autofree char *other = tm_sgm_to_diffusers(key, tm_setting_count(host->config, "layers_per_block"));
        return other ? find_as(host, "", other, true) : NULL;
    }
    found = found ? found : find_nested(host, name);
    found = found ? found : find_renamed(host, name, 0);
    return found ? found : tm_ends_find_omitted(host, name);
}

bool tm_host_conclude(TmHost *host, GArray *results, GError **error)
{
    if (!tm_ends_follow_vocabulary(host, error))
        return false;
    GHashTableIter all;
    gpointer name = NULL;
    gpointer value = NULL;
    for (g_hash_table_iter_init(&all, host->parameters); g_hash_table_iter_next(&all, &name, &value);) {
        const TmParameter *parameter = value;
        const TmWeight *stored = tm_weights_find(host->weights, name);
        if (!parameter->changed)
            continue;
        TmTensor result = tm_rounded(&parameter->now, stored ? stored->tensor : parameter->original);
        g_autofree char *whole = g_strconcat(host->component->prefix, name, NULL);
        result.name = stored ? result.name : tm_arena_text(&host->checkpoint->arena, whole);
        /* Tensors with one offset pass for tied. */
        result.offset += !host->head_is_tied && tm_ends_is_head(host, name);
        g_array_append_val(results, result);
    }
    return true;
}
