#include "source/inputs.h"

#include "format/metadata.h"
#include "format/safetensors/header.h"
#include "format/text.h"
#include "source/discover.h"
#include "source/store.h"
#include "tensor/npy_file.h"

#include <string.h>

static void array_free(gpointer data)
{
    TmNpyInput *array = data;
    g_clear_pointer(&array->npy.tensor.file, tm_file_free);
    tm_npy_file_clear(&array->npy);
    g_free(array->name);
    g_free(array);
}

static bool limit_readers(mode_t *readers, const char *path, GError **error)
{
    struct stat st;
    if (stat(path, &st) != 0)
        return tm_fail_errno(error, "%s", path);
    *readers &= tm_readers(st.st_mode);
    return true;
}

/* `relative` gives the tensor its name. */
static bool add_array(TmInputs *inputs, const char *path, const char *relative, GError **error)
{
    TmFile *file = tm_file_open(path, error);
    if (!file)
        return false;
    inputs->readers &= tm_file_readers(file);
    TmNpyInput *array = g_new0(TmNpyInput, 1);
    array->input = inputs->at;
    g_ptr_array_add(inputs->arrays, array);
    g_autoptr(GError) problem = NULL;
    TmNpyResult result = TM_NPY_BAD;
    bool read = tm_npy_file_parse(file, tm_file_size(file), &array->npy, &result, &problem, error);
    array->npy.tensor.file = file;
    tm_file_let_go(file);
    if (!read)
        return false;
    if (result == TM_NPY_OK && tm_npy_check_type(&array->npy, NULL, &problem) &&
        tm_npy_check_size(&array->npy, tm_file_size(file), &problem))
        array->name = tm_names_from_path(&inputs->names, relative, &problem);
    return array->name || tm_fail(error, EINVAL, "%s: %s", path, problem->message);
}

static void add_checkpoint(TmInputs *inputs, const char *path)
{
    g_ptr_array_add(inputs->checkpoints, g_strdup(path));
    g_array_append_val(inputs->given_as, inputs->at);
}

static bool add_metadata(TmInputs *inputs, const char *path, GError **error)
{
    g_autoptr(GBytes) text = tm_read_whole(path, TM_MAX_HEADER, "over the limit of 100,000,000 bytes", error);
    if (!text || !limit_readers(&inputs->readers, path, error))
        return false;
    g_autoptr(GTree) metadata = tm_metadata_parse(text, error);
    if (!metadata)
        return tm_fail_prefix(error, "%s: invalid metadata: ", path);
    const char *conflict = tm_metadata_merge(inputs->metadata, metadata);
    return !conflict ||
           tm_fail(error, EINVAL, "%s: metadata '%.200s' differs from an earlier input's", path, conflict);
}

/* Adds the relative path of every file below a folder. Links to folders count as files. */
static bool walk(const TmInputs *inputs, const char *root, const char *relative, GPtrArray *files,
                 GError **error)
{
    g_autofree char *folder = g_build_filename(root, relative, NULL);
    g_autoptr(GPtrArray) names = tm_list_folder(folder, error);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *below = g_build_filename(relative, names->pdata[i], NULL);
        g_autofree char *path = g_build_filename(root, below, NULL);
        struct stat st;
        if (lstat(path, &st) != 0)
            return tm_fail_errno(error, "%s", path);
        if (tm_same_file(path, inputs->output) || tm_names_is_litter(names->pdata[i]))
            continue;
        if (!S_ISDIR(st.st_mode))
            g_ptr_array_add(files, g_strdup(below));
        else if (!walk(inputs, root, below, files, error))
            return false;
    }
    return names != NULL;
}

static bool add_folder(TmInputs *inputs, const char *folder, GError **error)
{
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free);
    if (!tm_same_file(folder, inputs->output) && !walk(inputs, folder, "", files, error))
        return false;
    const char *array = NULL;
    const char *archive = NULL;
    bool pickled = false;
    for (guint i = 0; i < files->len; i++) {
        const char *file = files->pdata[i];
        array = tm_has_extension(file, TM_NPY_SUFFIX) || strcmp(file, TM_METADATA_FILE) == 0 ? file : array;
        archive = tm_has_extension(file, TM_ARCHIVE_SUFFIX) ? file : archive;
        pickled |= tm_family_has_file(TM_FAMILY_BIN, file);
    }
    /* Beside a config, an array is one of the model's companions. */
    if ((archive || pickled) &&
        (g_ptr_array_find_with_equal_func(files, "config.json", g_str_equal, NULL) ||
         g_ptr_array_find_with_equal_func(files, "model_index.json", g_str_equal, NULL)))
        array = NULL;
    if (array && archive)
        return tm_fail(error, EINVAL, "%s holds both %s and %s; name the inputs that you mean", folder, array,
                       archive);
    if (!array)
        add_checkpoint(inputs, folder);

    for (guint i = 0; array && i < files->len; i++) {
        const char *file = files->pdata[i];
        g_autofree char *path = g_build_filename(folder, file, NULL);
        g_autofree char *name = g_path_get_basename(file);
        bool metadata = g_strcmp0(file, TM_METADATA_FILE) == 0;
        if (!metadata && !tm_names_is_tensor(name))
            g_ptr_array_add(inputs->left_out, g_steal_pointer(&path));
        else if (!(metadata ? add_metadata(inputs, path, error) : add_array(inputs, path, file, error)))
            return false;
    }
    return !array || limit_readers(&inputs->folder_readers, folder, error);
}

/* A mounted pipeline cannot go into one file, but its arrays can. */
static bool means_live_model(const TmInputs *inputs, const char *path)
{
    g_autofree char *live = tm_live_model_of(path);
    if (!live || inputs->to_folder)
        return live != NULL;
    g_autoptr(GPtrArray) found = tm_discover(live, TM_FOR_READING, NULL, NULL);
    return !found || found->len == 1;
}

static bool add_input(TmInputs *inputs, const char *path, GError **error)
{
    g_autofree char *name = g_path_get_basename(path);
    if (tm_is_remote(path)) {
        add_checkpoint(inputs, path);
        return true;
    }
    if (g_file_test(path, G_FILE_TEST_IS_DIR) && !means_live_model(inputs, path))
        return add_folder(inputs, path, error);
    if (tm_names_is_tensor(name))
        return limit_readers(&inputs->folder_readers, path, error) && add_array(inputs, path, name, error);
    if (strcmp(name, TM_METADATA_FILE) == 0)
        return add_metadata(inputs, path, error);
    add_checkpoint(inputs, path);
    return true;
}

bool tm_inputs_gather(TmInputs *inputs, char *const *paths, const char *output, bool to_folder, bool tree,
                      GError **error)
{
    *inputs = (TmInputs){
        .arrays = g_ptr_array_new_with_free_func(array_free),
        .checkpoints = g_ptr_array_new_with_free_func(g_free),
        .given_as = g_array_new(FALSE, FALSE, sizeof(guint)),
        .left_out = g_ptr_array_new_with_free_func(g_free),
        .metadata = tm_metadata_new(),
        .readers = ACCESSPERMS,
        .folder_readers = ACCESSPERMS,
        .output = output,
        .to_folder = to_folder,
    };
    tm_names_init(&inputs->names, tree);
    for (; paths[inputs->at]; inputs->at++)
        if (!add_input(inputs, paths[inputs->at], error))
            return false;
    g_ptr_array_add(inputs->checkpoints, NULL);
    return true;
}

void tm_inputs_clear(TmInputs *inputs)
{
    g_clear_pointer(&inputs->arrays, g_ptr_array_unref);
    g_clear_pointer(&inputs->checkpoints, g_ptr_array_unref);
    g_clear_pointer(&inputs->given_as, g_array_unref);
    g_clear_pointer(&inputs->left_out, g_ptr_array_unref);
    g_clear_pointer(&inputs->metadata, g_tree_unref);
    tm_names_clear(&inputs->names);
}
