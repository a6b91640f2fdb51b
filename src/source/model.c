#include "source/model.h"

#include "format/config.h"
#include "format/json.h"
#include "source/names.h"
#include "source/quantized/settings.h"

#include <fcntl.h>
#include <string.h>

/* Beside a file that was named as the source. */
#define SMALL_FILES \
    "\\.(json|txt|model|spm|bpe|vocab|codes|tiktoken|jinja|py|ya?ml|md)$|^(LICENSE|NOTICE)|^tokenizer\\." \
    "model\\."
#define WRITABLE \
    "^((\\w+_)?config|tokenizer|special_tokens_map|added_tokens|vocab)\\.json$|^(tokenizer\\.model|vocab\\." \
    "txt|merges\\.txt|chat_template\\.jinja)$"
#define OTHER_FORMAT "([-.][-.\\w]*)?\\.(bin|pt|pth|h5|msgpack|ot|npz|pb|xml)(\\.index(\\.\\w+)?\\.json)?$"
#define MODEL_COPY \
    "^((pytorch_|tf_|flax_|rust_|openvino_|diffusion_pytorch_|diffusion_flax_)?model|" \
    "consolidated)" OTHER_FORMAT
#define ADAPTER_COPY "^adapter_model" OTHER_FORMAT
#define EXPORT "\\.(onnx|onnx[_.]data|gguf|ckpt|tflite|mlmodel|safetensors|sft)$|\\.safetensors\\.index\\."
#define EXPORT_FOLDER "^(onnx|openvino|coreml|original)$|\\.(mlpackage|left-out)$"
#define ADAPTER "adapter_model"

enum { MAX_DEPTH = 64 };

typedef struct {
    TmModel *model;
    const char *output;
    GHashTable *own;    /* the paths of the components' files */
    GHashTable *inside; /* the folders on the way here, by device and inode */
} Walk;

/* What tells a folder from every other, whichever link leads to it. */
static char *key_of(const struct statx *st)
{
    return g_strdup_printf("%u:%u:%llu", st->stx_dev_major, st->stx_dev_minor, st->stx_ino);
}

static bool is(const char *pattern, const char *name)
{
    return g_regex_match_simple(pattern, name, G_REGEX_RAW, 0);
}

static void companion_free(gpointer data)
{
    TmCompanion *companion = data;
    g_free(companion->path);
    tm_file_free(companion->file);
    g_free(companion);
}

static bool add_companion(TmModel *model, const char *path, GError **error)
{
    g_autofree char *whole = g_build_filename(model->checkpoint->root, path, NULL);
    TmFile *file = tm_file_open(whole, error);
    if (!file)
        return false;
    tm_file_hold_sparingly(file);
    TmCompanion *companion = g_memdup2(&(TmCompanion){g_strdup(path), file}, sizeof *companion);
    g_ptr_array_add(model->companions, companion);
    g_hash_table_insert(model->by_path, companion->path, companion);
    return true;
}

/* Whether a file in `folder` holds the weights of a component there once more, and so would go stale. */
static bool is_copy(const TmCheckpoint *checkpoint, const char *folder, const char *name)
{
    for (guint i = 0; i < checkpoint->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(checkpoint, i);
        if (strcmp(component->folder, folder) != 0)
            continue;
        g_autofree char *stem = g_regex_escape_string(component->lead, (int)strcspn(component->lead, "."));
        g_autofree char *namesake = g_strconcat("^", stem, OTHER_FORMAT, NULL);
        if (is(g_str_has_prefix(component->lead, ADAPTER) ? ADAPTER_COPY : MODEL_COPY "|" EXPORT, name) ||
            is(namesake, name) || (component->foreign && tm_is_trainer_name(name)) ||
            (component->dequantized && tm_is_settings_name(name)))
            return true;
    }
    return !*folder && is(EXPORT, name);
}

static bool holds_component(const TmCheckpoint *checkpoint, const char *folder)
{
    for (guint i = 0; i < checkpoint->components->len; i++)
        if (g_str_has_prefix(tm_checkpoint_component(checkpoint, i)->folder, folder))
            return true;
    return false;
}

static bool walk_folder(const Walk *walk, const char *folder, GError **error);

static bool visit_folder(const Walk *walk, const char *name, const char *path, const struct statx *st,
                         GError **error)
{
    g_autofree char *folder = g_strconcat(path, "/", NULL);
    g_autofree char *key = key_of(st);
    bool foreign = name[0] == '.' || is(EXPORT_FOLDER, name) || (st->stx_attributes & STATX_ATTR_MOUNT_ROOT);
    if ((foreign && !holds_component(walk->model->checkpoint, folder)) ||
        g_hash_table_contains(walk->inside, key) || g_hash_table_size(walk->inside) > MAX_DEPTH) {
        if (!g_str_has_suffix(name, ".tensormount"))
            g_ptr_array_add(walk->model->left_behind, g_steal_pointer(&folder));
        return true;
    }
    g_hash_table_add(walk->inside, key);
    g_hash_table_insert(walk->model->folders, g_strdup(folder), GUINT_TO_POINTER(tm_readers(st->stx_mode)));
    bool ok = walk_folder(walk, folder, error);
    g_hash_table_remove(walk->inside, key);
    return ok;
}

static bool visit(const Walk *walk, const char *folder, const char *name, GError **error)
{
    TmModel *model = walk->model;
    const TmCheckpoint *checkpoint = model->checkpoint;
    g_autofree char *path = g_strconcat(folder, name, NULL);
    g_autofree char *whole = g_build_filename(checkpoint->root, path, NULL);
    g_autofree char *key = g_canonicalize_filename(whole, NULL);
    if (g_hash_table_contains(walk->own, key) || tm_same_file(whole, walk->output))
        return true;
    struct statx st = {0};
    if (statx(AT_FDCWD, whole, 0, STATX_TYPE | STATX_MODE | STATX_INO, &st) != 0 && errno != ENOENT &&
        errno != ELOOP && errno != ENOTCONN)
        return tm_fail_errno(error, "%s", whole);
    /* Beside a file that was named, much may lie that has nothing to do with it. */
    g_autofree char *as_module = g_strconcat(path, "/", NULL);
    if (!checkpoint->whole && !*folder &&
        (S_ISDIR(st.stx_mode) ? !g_hash_table_contains(model->modules, as_module)
                              : name[0] == '.' || strstr(name, ".index.") || !is(SMALL_FILES, name)))
        return true;
    if (S_ISDIR(st.stx_mode))
        return visit_folder(walk, name, path, &st, error);
    if (S_ISREG(st.stx_mode) && !is_copy(checkpoint, folder, name))
        return add_companion(model, path, error);
    g_ptr_array_add(model->left_behind, g_steal_pointer(&path));
    return true;
}

static bool walk_folder(const Walk *walk, const char *folder, GError **error)
{
    g_autofree char *whole = g_build_filename(walk->model->checkpoint->root, folder, NULL);
    g_autoptr(GPtrArray) names = tm_list_folder(whole, error);
    for (guint i = 0; names && i < names->len; i++)
        if (!visit(walk, folder, names->pdata[i], error))
            return false;
    return names != NULL;
}

/* sentence-transformers' list of {"path": ..., "type": ...}. One that is no such list names nothing. */
static void read_modules(TmModel *model)
{
    g_autofree char *path = g_build_filename(model->checkpoint->root, "modules.json", NULL);
    g_autoptr(GBytes) file = tm_read_whole(path, TM_MAX_CONFIG, "too large", NULL);
    g_autoptr(GBytes) text = file ? tm_json_decode(file, NULL) : NULL;
    if (!text)
        return;
    TmJson json = tm_json_begin(g_bytes_get_data(text, NULL), g_bytes_get_size(text));
    g_autoptr(GString) key = g_string_new(NULL);
    for (tm_json_open(&json, '['); tm_json_element(&json);) {
        g_autoptr(GString) folder = g_string_new(NULL);
        g_autoptr(GString) type = g_string_new("Transformer");
        for (tm_json_open(&json, '{'); tm_json_member(&json, key);) {
            if (strcmp(key->str, "path") == 0 || strcmp(key->str, "type") == 0)
                tm_json_string(&json, key->str[0] == 'p' ? folder : type);
            else
                tm_json_skip(&json);
        }
        g_string_truncate(folder, strcspn(folder->str, "/"));
        g_hash_table_insert(model->modules, g_strconcat(folder->str, folder->len ? "/" : "", NULL),
                            GINT_TO_POINTER(g_str_has_suffix(type->str, "Transformer")));
    }
}

TmModel *tm_model_open(const TmCheckpoint *checkpoint, const char *output, GError **error)
{
    g_autoptr(TmModel) model = g_new(TmModel, 1);
    *model = (TmModel){
        .checkpoint = checkpoint,
        .companions = g_ptr_array_new_with_free_func(companion_free),
        .left_behind = g_ptr_array_new_with_free_func(g_free),
        .by_path = g_hash_table_new(g_str_hash, g_str_equal),
        .folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .writable = g_regex_new(WRITABLE, G_REGEX_RAW, 0, NULL),
        .modules = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    if (!checkpoint->root)
        return g_steal_pointer(&model);
    read_modules(model);
    g_autoptr(GHashTable) own = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < checkpoint->shards->len; i++)
        g_hash_table_add(own, g_canonicalize_filename(tm_file_path(tm_checkpoint_file(checkpoint, i)), NULL));
    for (guint i = 0; i < checkpoint->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(checkpoint, i);
        g_autofree char *lead = g_build_filename(checkpoint->root, component->folder, component->lead, NULL);
        g_hash_table_add(own, g_canonicalize_filename(lead, NULL));
    }
    g_autoptr(GHashTable) inside = g_hash_table_new(g_str_hash, g_str_equal);
    struct statx st;
    if (statx(AT_FDCWD, checkpoint->root, 0, STATX_INO, &st) != 0) {
        tm_set_errno(error, "%s", checkpoint->root);
        return NULL;
    }
    g_autofree char *key = key_of(&st);
    g_hash_table_add(inside, key);
    return walk_folder(&(Walk){model, output, own, inside}, "", error) ? g_steal_pointer(&model) : NULL;
}

void tm_model_free(TmModel *model)
{
    g_regex_unref(model->writable);
    g_hash_table_unref(model->folders);
    g_hash_table_unref(model->modules);
    g_hash_table_unref(model->by_path);
    g_ptr_array_unref(model->left_behind);
    g_ptr_array_unref(model->companions);
    g_free(model);
}

bool tm_model_takes(const TmModel *model, const char *path)
{
    if (g_hash_table_contains(model->by_path, path))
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
    return takes_shards && !is("^(" ADAPTER "|consolidated)\\.(\\w+\\.)?safetensors$", lead);
}
