#include "source/model.h"

#include "source/names.h"

#include <string.h>

#define WRITABLE \
    "^((\\w+_)?config|tokenizer|special_tokens_map|added_tokens|vocab)\\.json$|^(tokenizer\\.model|vocab\\." \
    "txt|merges\\.txt|chat_template\\.jinja)$"

static void companion_free(gpointer data)
{
    TmCompanion *companion = data;
    g_free(companion->path);
    tm_file_free(companion->file);
    g_free(companion);
}

static void missing_clear(gpointer missing)
{
    g_free(((TmMissing *)missing)->path);
}

TmModel *tm_model_new(const TmCheckpoint *checkpoint)
{
    TmModel *model = g_new(TmModel, 1);
    *model = (TmModel){
        .checkpoint = checkpoint,
        .root = g_strdup(checkpoint->root),
        .companions = g_ptr_array_new_with_free_func(companion_free),
        .left_behind = g_ptr_array_new_with_free_func(g_free),
        .missing = g_array_new(FALSE, FALSE, sizeof(TmMissing)),
        .by_path = g_hash_table_new(g_str_hash, g_str_equal),
        .behind = g_hash_table_new(g_str_hash, g_str_equal),
        .modules = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .writable = g_regex_new(WRITABLE, G_REGEX_RAW, 0, NULL),
    };
    g_array_set_clear_func(model->missing, missing_clear);
    if (!model->root && checkpoint->shards->len)
        model->root = g_path_get_dirname(tm_file_path(tm_checkpoint_file(checkpoint, 0)));
    return model;
}

void tm_model_free(TmModel *model)
{
    g_regex_unref(model->writable);
    g_hash_table_unref(model->folders);
    g_hash_table_unref(model->modules);
    g_hash_table_unref(model->behind);
    g_hash_table_unref(model->by_path);
    g_array_unref(model->missing);
    g_ptr_array_unref(model->left_behind);
    g_ptr_array_unref(model->companions);
    g_free(model->root);
    g_free(model);
}

bool tm_model_check_globs(const TmModel *model, GError **error)
{
    return !model || !model->unmatched ||
           tm_fail(error, ENOENT, "no file matches --companion '%s', which is a path below %s",
                   model->unmatched, model->root ? model->root : "the folder of a checkpoint");
}

bool tm_model_has(const TmModel *model, const char *path)
{
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        g_autofree char *folder = g_strndup(path, (gsize)(slash + 1 - path));
        if (g_hash_table_contains(model->behind, folder))
            return true;
    }
    return g_hash_table_contains(model->by_path, path) || g_hash_table_contains(model->behind, path);
}

bool tm_model_takes(const TmModel *model, const char *path)
{
    if (g_hash_table_contains(model->by_path, path))
        return true;
    for (guint i = 0; i < model->missing->len; i++)
        if (strcmp(g_array_index(model->missing, TmMissing, i).path, path) == 0)
            return true;
    for (guint i = 0; i < model->checkpoint->components->len; i++) {
        const char *folder = tm_checkpoint_component(model->checkpoint, i)->folder;
        if (g_str_has_prefix(path, folder) && g_regex_match(model->writable, path + strlen(folder), 0, NULL))
            return true;
    }
    return false;
}

mode_t tm_model_folder_readers(const char *folder, const void *model)
{
    const TmModel *self = model;
    mode_t own = GPOINTER_TO_UINT(g_hash_table_lookup(self->folders, folder));
    return self->checkpoint->folder_readers & (own ? own : ACCESSPERMS);
}

bool tm_model_may_shard(const TmModel *model, const TmComponent *component)
{
    bool takes_shards = !g_hash_table_contains(model->modules, component->folder) ||
                        g_hash_table_lookup(model->modules, component->folder);
    g_autofree char *lead = tm_component_native_lead(component);
    return takes_shards &&
           !g_regex_match_simple("^(" TM_ADAPTER_STEM "|consolidated)\\.(\\w+\\.)?safetensors$", lead,
                                 G_REGEX_RAW, 0);
}
