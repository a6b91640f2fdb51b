#include "source/computed/adapter.h"

#include "format/json.h"
#include "source/names.h"

#include <string.h>

#define PEFT "base_model.model."
#define IN_METADATA "lora_adapter_metadata"
#define CONFIG "adapter_config.json"

/* The ends of names. The first that fits decides. */
static const struct {
    const char *end;
    TmLoraRole role;
} ends[] = {
    {".lora_A.weight", TM_LORA_DOWN},
    {".lora_B.weight", TM_LORA_UP},
    {".lora_embedding_A", TM_LORA_DOWN},
    {".lora_embedding_B", TM_LORA_UP},
    {".lora_down.weight", TM_LORA_DOWN},
    {".lora_up.weight", TM_LORA_UP},
    {".lora.down.weight", TM_LORA_DOWN},
    {".lora.up.weight", TM_LORA_UP},
    {"_lora.down.weight", TM_LORA_DOWN},
    {"_lora.up.weight", TM_LORA_UP},
    {".lora_linear_layer.down.weight", TM_LORA_DOWN},
    {".lora_linear_layer.up.weight", TM_LORA_UP},
    {".alpha", TM_LORA_ALPHA},
    {".lora_magnitude_vector", TM_LORA_LENGTHS},
    {".lora_magnitude_vector.weight", TM_LORA_LENGTHS},
    {".lora_B.bias", TM_LORA_BIAS},
    {".token_adapter.trainable_tokens_delta", TM_LORA_TOKENS},
};

static const char *const other_kinds[][2] = {
    {".hada_", "it is a LoHa, not a LoRA"},
    {".lokr_", "it is a LoKr, not a LoRA"},
    {".lora_mid.", "it is a LoCon with a Tucker core, which diffusers does not merge either"},
    {".dora_scale", "it is kohya's DoRA, on whose arithmetic the libraries disagree"},
};

static const char *const kohyas[][2] = {
    {"lora_unet_", "unet."},        {"lora_transformer_", "transformer."}, {"lora_te_", "text_encoder."},
    {"lora_te1_", "text_encoder."}, {"lora_te2_", "text_encoder_2."},      {"lora_te3_", "text_encoder_3."},
};

static void patch_free(gpointer data)
{
    TmPatch *patch = data;
    g_free(patch->module);
    g_free(patch->parameter);
    g_free(patch);
}

void tm_adapter_clear(TmAdapter *adapter)
{
    g_clear_pointer(&adapter->patches, g_ptr_array_unref);
    g_clear_pointer(&adapter->settings, g_hash_table_unref);
}

const char *tm_patch_title(const TmPatch *patch)
{
    const TmTensor *const *part = patch->parts;
    while (!*part)
        part++;
    return (*part)->name;
}

static bool add_settings(TmAdapter *adapter, const char *component, cJSON *config, GError **error)
{
    TmLoraSettings *settings = tm_lora_settings_new(config, error);
    if (settings)
        g_hash_table_insert(adapter->settings, g_strdup(component), settings);
    return settings != NULL;
}

/* diffusers puts the name of a component before each key. */
static bool read_metadata(TmAdapter *adapter, const char *text, GError **error)
{
    g_autoptr(GBytes) bytes = g_bytes_new_static(text, strlen(text));
    g_autoptr(cJSON) all = tm_settings_parse(bytes, error);
    if (!all)
        return false;
    g_autoptr(cJSON) split = cJSON_CreateObject();
    while (all->child) {
        g_autofree char *key = g_strdup(all->child->string);
        char *dot = strchr(key, '.');
        g_autofree char *component = g_strndup(key, dot ? (gsize)(dot - key) : 0);
        cJSON *own = cJSON_GetObjectItemCaseSensitive(split, component);
        if (!own && cJSON_GetArraySize(split) == 16)
            return tm_fail(error, EFBIG, "it is over the limit of 16 components");
        cJSON_AddItemToObject(own ? own : cJSON_AddObjectToObject(split, component), dot ? dot + 1 : key,
                              cJSON_DetachItemViaPointer(all, all->child));
    }
    bool ok = true;
    while (ok && split->child) {
        cJSON *config = cJSON_DetachItemViaPointer(split, split->child);
        ok = add_settings(adapter, config->string, config, error);
    }
    return ok;
}

static bool read_config(TmAdapter *adapter, const TmCheckpoint *checkpoint, GError **error)
{
    g_autofree char *path = checkpoint->root ? g_build_filename(checkpoint->root, CONFIG, NULL) : NULL;
    g_autoptr(GBytes) text = NULL;
    if (path && !tm_store_read_config(path, &text, error))
        return false;
    if (!text)
        return tm_fail(error, ENOENT, "it is PEFT's, and has no " CONFIG " beside it to give its scale");
    adapter->stamp = tm_mix_bytes(0, text);
    g_autoptr(GBytes) decoded = tm_json_decode(text, error);
    cJSON *config = decoded ? tm_settings_parse(decoded, error) : NULL;
    return (config && add_settings(adapter, "", config, error)) || tm_fail_prefix(error, CONFIG ": ");
}

/* The tensor's path in the model, with what tells its role cut off. */
static TmLoraRole spell(const char *name, bool peft, GString *path, TmPatch *patch)
{
    g_string_assign(path, name + (g_str_has_prefix(name, PEFT) ? strlen(PEFT) : 0));
    for (size_t i = 0; !peft && !patch->flat && i < G_N_ELEMENTS(kohyas); i++)
        patch->flat =
            g_str_has_prefix(name, kohyas[i][0]) && g_string_replace(path, kohyas[i][0], kohyas[i][1], 1);
    for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
        if (!g_str_has_suffix(path->str, ends[i].end) || (peft && ends[i].role == TM_LORA_ALPHA))
            continue;
        patch->embedding = strstr(ends[i].end, "embedding");
        g_string_truncate(path, path->len - strlen(ends[i].end));
        /* As attention processors had them. */
        if (g_string_replace(path, ".processor.", ".", 1) && g_str_has_suffix(path->str, ".to_out"))
            g_string_append(path, ".0");
        return ends[i].role;
    }
    for (const char *const *wrapper = TM_NAMES(".token_adapter.", ".base_layer.", ".modules_to_save.");
         *wrapper; wrapper++)
        g_string_replace(path, *wrapper, ".", 0);
    return TM_LORA_WHOLE;
}

static TmPatch *patch_new(TmAdapter *adapter, TmPatch patch, const char *path, TmLoraRole role)
{
    const char *dot = role == TM_LORA_WHOLE ? strrchr(path, '.') : NULL;
    patch.module = role == TM_LORA_WHOLE ? g_strndup(path, dot ? (gsize)(dot - path) : 0) : g_strdup(path);
    patch.parameter = g_strdup(role == TM_LORA_WHOLE ? dot ? dot + 1 : path : "weight");
    g_autofree char *component = g_strndup(patch.module, strcspn(patch.module, "."));
    patch.settings = *component ? g_hash_table_lookup(adapter->settings, component) : NULL;
    patch.local = patch.settings && strchr(patch.module, '.') ? strchr(patch.module, '.') + 1 : patch.module;
    patch.settings = patch.settings ? patch.settings : g_hash_table_lookup(adapter->settings, "");
    g_ptr_array_add(adapter->patches, g_memdup2(&patch, sizeof patch));
    return adapter->patches->pdata[adapter->patches->len - 1];
}

static bool add_tensor(TmAdapter *adapter, GHashTable *known, const TmTensor *tensor, bool peft,
                       GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(other_kinds); i++)
        if (strstr(tensor->name, other_kinds[i][0]))
            return tm_fail(error, EINVAL, "%s", other_kinds[i][1]);
    /* PEFT saves the copy of a module that it has not trained beside the one that it has. */
    if (peft && strstr(tensor->name, ".original_module."))
        return true;
    g_autoptr(GString) path = g_string_new(NULL);
    TmPatch spelled = {0};
    TmLoraRole role = spell(tensor->name, peft, path, &spelled);
    if (role == TM_LORA_WHOLE && (!peft || strstr(path->str, "lora_")))
        return tm_fail(error, EINVAL, "it is no part of a LoRA that tensormount knows");
    if (role != TM_LORA_WHOLE &&
        (tensor->size == 0 || !(tm_dtype_castable(tensor->dtype) || role == TM_LORA_ALPHA)))
        return tm_fail(error, EINVAL, "it is empty, or of a type that is not F16, BF16, F32 or F64");
    g_autofree char *key = g_strconcat(role == TM_LORA_WHOLE ? "=" : "+", path->str, NULL);
    TmPatch *patch = g_hash_table_lookup(known, key);
    if (!patch) {
        patch = patch_new(adapter, spelled, path->str, role);
        g_hash_table_insert(known, g_steal_pointer(&key), patch);
    }
    if (patch->parts[role] && role != TM_LORA_WHOLE)
        return tm_fail(error, EINVAL, "'%.200s' has the same role", patch->parts[role]->name);
    patch->parts[role] = tensor;
    patch->embedding |= spelled.embedding;
    return true;
}

static int replacing_first(gconstpointer a, gconstpointer b)
{
    return !(*(const TmPatch *const *)a)->parts[TM_LORA_WHOLE] -
           !(*(const TmPatch *const *)b)->parts[TM_LORA_WHOLE];
}

bool tm_adapter_read(TmAdapter *adapter, const TmCheckpoint *checkpoint, GError **error)
{
    *adapter = (TmAdapter){.patches = g_ptr_array_new_with_free_func(patch_free),
                           .settings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                                             (GDestroyNotify)tm_lora_settings_free)};
    const TmComponent *component = tm_checkpoint_component(checkpoint, 0);
    if (checkpoint->components->len > 1 || checkpoint->tensors->len == 0)
        return tm_fail(error, EINVAL, "it holds %s",
                       checkpoint->components->len > 1 ? "several checkpoints; name the adapter's file"
                                                       : "no tensor");
    const char *metadata = g_tree_lookup(component->metadata, IN_METADATA);
    bool peft = !metadata && (g_str_has_prefix(tm_checkpoint_tensor(checkpoint, 0)->name, PEFT) ||
                              (component->lead && g_str_has_prefix(component->lead, TM_ADAPTER_STEM)));
    if (metadata && !read_metadata(adapter, metadata, error))
        return tm_fail_prefix(error, IN_METADATA ": ");
    if (peft && !read_config(adapter, checkpoint, error))
        return false;
    g_autoptr(GHashTable) known = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) sorted = tm_checkpoint_sorted(checkpoint);
    for (guint i = 0; i < sorted->len; i++)
        if (!add_tensor(adapter, known, sorted->pdata[i], peft, error))
            return tm_fail_prefix(error, "tensor '%.200s': ", ((const TmTensor *)sorted->pdata[i])->name);
    g_ptr_array_sort(adapter->patches, replacing_first);
    return true;
}
