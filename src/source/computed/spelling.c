#include "source/computed/spelling.h"

#include "source/computed/ends.h"
#include "source/computed/sgm.h"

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

static char *flattened(const char *name)
{
    return g_strdelimit(g_strdup(name), ".", '_');
}

/* A name that two would have is neither's. */
static const char *unflatten(TmHost *host, const char *name)
{
    if (!host->flat) {
        host->flat = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        for (guint i = 0; i < host->weights->all->len; i++) {
            const char *own = tm_weights_at(host->weights, i)->name;
            char *key = flattened(own);
            g_hash_table_insert(host->flat, key, g_hash_table_contains(host->flat, key) ? NULL : (char *)own);
        }
    }
    g_autofree char *key = flattened(name);
    return g_hash_table_lookup(host->flat, key);
}

static TmParameter *find_as(TmHost *host, const char *start, const char *rest, bool flat)
{
    g_autofree char *spelled = g_strconcat(start, rest, NULL);
    const char *name = flat ? unflatten(host, spelled) : spelled;
    return name ? tm_host_find(host, name) : NULL;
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

TmParameter *tm_spelling_find(TmHost *host, const char *name, bool flat)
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
