#include "output/output.h"

#include "format/safetensors/header.h"
#include "output/model_folder.h"
#include "output/replace.h"
#include "output/swap.h"
#include "source/open.h"
#include "source/table.h"

#include <fcntl.h>
#include <string.h>

#define PREPARED "output.tmp"

struct TmOutput {
    TmTarget target;
    TmModelFolder *folder; /* NULL for a single file */
    GHashTable *ours;      /* path -> a sample of each file that we put there; NULL before that */
};

static bool check_kind(const char *path, bool folder, GError **error)
{
    struct stat st;
    if (lstat(path, &st) != 0)
        return errno == ENOENT || tm_fail_errno(error, "%s", path);
    struct statx place;
    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, 0, &place) == 0 &&
        (place.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return tm_fail(
            error, EBUSY,
            "%s is a mount point, which no rename can replace; put the output inside a mounted folder", path);
    if (S_ISLNK(st.st_mode) || (folder ? S_ISDIR(st.st_mode) : S_ISREG(st.st_mode)))
        return true;
    if (S_ISDIR(st.st_mode))
        return tm_fail(error, EISDIR, "%s is a folder; end the output with / to write a model folder", path);
    return tm_fail(error, EINVAL, "%s exists and is not a %s", path, folder ? "folder" : "regular file");
}

TmOutput *tm_output_open(const char *path, uint64_t max_shard_size, GError **error)
{
    g_autoptr(TmOutput) output = g_new0(TmOutput, 1);
    if (max_shard_size || g_str_has_suffix(path, "/"))
        output->folder = tm_model_folder_new(&output->target, max_shard_size);
    output->target.path = tm_absolute(path, error);
    if (!output->target.path || !check_kind(output->target.path, output->folder != NULL, error) ||
        !tm_workdir_open(&output->target.work, output->target.path, error) ||
        !tm_output_settle(output, error))
        return NULL;
    return g_steal_pointer(&output);
}

void tm_output_free(TmOutput *output)
{
    tm_workdir_close(&output->target.work);
    g_clear_pointer(&output->folder, tm_model_folder_free);
    g_clear_pointer(&output->ours, g_hash_table_unref);
    g_free(output->target.path);
    g_free(output);
}

const char *tm_output_path(const TmOutput *output)
{
    return output->target.path;
}

const TmWorkdir *tm_output_workdir(const TmOutput *output)
{
    return &output->target.work;
}

bool tm_output_is_folder(const TmOutput *output)
{
    return output->folder != NULL;
}

bool tm_output_exists(const TmOutput *output)
{
    struct stat st;
    if (lstat(output->target.path, &st) != 0)
        return errno != ENOENT;
    g_autoptr(GPtrArray) names = S_ISDIR(st.st_mode) ? tm_list_folder(output->target.path, NULL) : NULL;
    return !names || names->len > 0;
}

bool tm_output_stamp(const TmOutput *output, uint64_t *stamp, GError **error)
{
    return output->folder ? tm_model_folder_stamp(output->target.path, NULL, stamp, error)
                          : tm_stamp_path(output->target.path, stamp, error);
}

bool tm_output_is_source(const TmOutput *output, const TmCheckpoint *source, bool *same, GError **error)
{
    guint shared = 0;
    bool held_open = true;
    for (guint i = 0; i < source->shards->len; i++) {
        const TmFile *file = tm_checkpoint_file(source, i);
        g_autofree char *place =
            output->folder ? g_path_get_dirname(tm_file_path(file)) : g_strdup(tm_file_path(file));
        shared += tm_same_file(place, output->target.path);
        held_open &= tm_file_descriptor(file) >= 0;
    }
    g_autofree char *lead = source->lead ? g_build_filename(source->model_folder, source->lead, NULL) : NULL;
    if (output->folder) {
        /* The folder must be nothing more than this source, or publishing would replace too much. */
        g_autoptr(TmCheckpoint) there =
            shared ? tm_checkpoint_open((const char *[]){output->target.path, NULL}, false, NULL) : NULL;
        *same = there && shared == source->shards->len && there->shards->len == shared;
    } else {
        *same = shared == 1 && source->shards->len == 1;
    }
    if (!*same && (shared || (lead && tm_same_file(lead, output->target.path))))
        return tm_fail(error, EINVAL,
                       "the output %s holds a part of the source, or the source and other checkpoints; "
                       "choose another, or name one file to edit in place",
                       output->target.path);
    if (*same && !held_open)
        return tm_fail(error, EMFILE, "%s has too many shards to edit in place; raise 'ulimit -n'",
                       output->target.path);
    return true;
}

bool tm_output_follow(TmOutput *output, const TmCheckpoint *source, bool in_place, GError **error)
{
    return !output->folder || tm_model_folder_follow(output->folder, source, in_place, error);
}

bool tm_output_prepare(TmOutput *output, GArray *items, GTree *metadata, TmProgress *progress,
                       uint64_t *stamp, GError **error)
{
    if (items->len > TM_MAX_TENSORS)
        return tm_fail(error, EFBIG, TM_TOO_MANY_TENSORS);
    g_autoptr(GPtrArray) all = g_ptr_array_sized_new(items->len);
    for (guint i = 0; i < items->len; i++) {
        g_ptr_array_add(all, &g_array_index(items, TmItem, i));
        progress->total += tm_item_size(all->pdata[i]);
    }
    if (output->folder)
        return tm_model_folder_prepare(output->folder, all, metadata, output->ours != NULL, progress, stamp,
                                       error);
    g_autofree char *path = tm_workdir_path(&output->target.work, PREPARED);
    g_autoptr(TmImage) image = tm_image_of_archive(all, metadata, error);
    return image && tm_write_replacement(path, output->target.path, image, progress, error) &&
           tm_stamp_path(path, stamp, error);
}

bool tm_output_install(TmOutput *output, bool *installed, GError **error)
{
    if (output->folder) {
        bool ok = tm_swap_install(&output->target, installed, error);
        if (*installed)
            tm_model_folder_installed(output->folder);
        return ok;
    }
    g_autofree char *path = tm_workdir_path(&output->target.work, PREPARED);
    *installed = tm_rename(path, output->target.path, error);
    return *installed && tm_sync_parent(output->target.path, error);
}

/* "" if there is no file. */
static char *tm_sample_file(const char *path, GError **error)
{
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return g_strdup("");
    g_autoptr(TmFile) file = tm_file_open(path, error);
    uint64_t sample = 0;
    return file && tm_source_sample(file, TM_THOROUGH, &sample, error)
               ? g_strdup_printf("%" G_GUINT64_FORMAT, sample)
               : NULL;
}

void tm_output_own(TmOutput *output)
{
    g_clear_pointer(&output->ours, g_hash_table_unref);
    output->ours = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(GList) names =
        output->folder ? tm_model_folder_files(output->folder) : g_list_prepend(NULL, NULL);
    for (const GList *name = names; name; name = name->next) {
        g_autofree char *path = g_build_filename(output->target.path, name->data, NULL);
        char *sample = tm_sample_file(path, NULL);
        if (sample && *sample)
            g_hash_table_insert(output->ours, g_steal_pointer(&path), sample);
        else
            g_free(sample);
    }
}

bool tm_output_check_owned(const TmOutput *output, GError **error)
{
    g_autoptr(GList) paths = output->ours ? g_hash_table_get_keys(output->ours) : NULL;
    for (const GList *path = paths; path; path = path->next) {
        g_autofree char *sample = tm_sample_file(path->data, error);
        if (!sample)
            return false;
        if (*sample && strcmp(sample, g_hash_table_lookup(output->ours, path->data)) != 0)
            return tm_fail(error, EEXIST, TM_OUTPUT_MEDDLED, (char *)path->data);
    }
    return true;
}

bool tm_output_settle(TmOutput *output, GError **error)
{
    g_autofree char *path = tm_workdir_path(&output->target.work, PREPARED);
    return tm_remove_all(path, error) && tm_swap_settle(&output->target, error);
}
