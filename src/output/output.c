#include "output/output.h"

#include "format/text.h"
#include "io/forecast.h"
#include "io/linux.h"
#include "output/copy.h"
#include "output/folder/survey.h"
#include "output/folder/swap.h"
#include "output/folder/update.h"
#include "output/misfits.h"
#include "output/replace.h"

#include <fcntl.h>
#include <string.h>

#define PREPARED "output.tmp"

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

bool tm_output_means_folder(const char *path, TmLayoutOptions options)
{
    return options.max_shard_size || g_str_has_suffix(path, "/");
}

TmOutput *tm_output_look(const char *path, TmLayoutOptions options, bool force, GError **error)
{
    g_autoptr(TmOutput) output = g_new0(TmOutput, 1);
    output->is_folder = tm_output_means_folder(path, options);
    output->options = options;
    output->force = force;
    output->fresh = g_ptr_array_new_with_free_func(g_free);
    output->stale = g_ptr_array_new_with_free_func(g_free);
    output->path = tm_absolute(path, error);
    if (!output->path || !check_kind(output->path, output->is_folder, error))
        return NULL;
    output->manifest = tm_manifest_new(output->path);
    output->updating =
        g_file_test(output->path, G_FILE_TEST_IS_DIR) && !g_file_test(output->path, G_FILE_TEST_IS_SYMLINK);
    return g_steal_pointer(&output);
}

TmOutput *tm_output_open(const char *path, TmLayoutOptions options, bool force, GError **error)
{
    g_autoptr(TmOutput) output = tm_output_look(path, options, force, error);
    if (!output || !tm_workdir_open(&output->work, output->path, error) || !tm_output_settle(output, error))
        return NULL;
    return g_steal_pointer(&output);
}

void tm_output_free(TmOutput *output)
{
    tm_workdir_close(&output->work);
    g_clear_pointer(&output->layout, tm_layout_free);
    g_clear_pointer(&output->manifest, tm_manifest_free);
    g_ptr_array_unref(output->fresh);
    g_ptr_array_unref(output->stale);
    g_free(output->path);
    g_free(output);
}

bool tm_output_exists(const TmOutput *output)
{
    struct stat st;
    if (lstat(output->path, &st) != 0)
        return errno != ENOENT;
    g_autoptr(GPtrArray) names = S_ISDIR(st.st_mode) ? tm_list_folder(output->path, NULL) : NULL;
    return !names || names->len > 0;
}

bool tm_output_lacks(const TmOutput *output, const char *path)
{
    g_autofree char *whole = g_build_filename(output->path, path, NULL);
    struct stat st;
    return lstat(whole, &st) != 0 && errno == ENOENT;
}

bool tm_output_stamp(const TmOutput *output, uint64_t *stamp, GError **error)
{
    return output->is_folder ? tm_folder_stamp(output->path, NULL, stamp, error)
                             : tm_stamp_path(output->path, stamp, error);
}

bool tm_output_holds_ours(const TmOutput *output, const TmCheckpoint *source, GError **error)
{
    for (guint i = 0; i < source->shards->len; i++) {
        g_autofree char *name =
            output->is_folder ? tm_shard_path(tm_checkpoint_shard(source, i)) : g_strdup("");
        TmOwner owner = TM_OWNER_NOBODY;
        if (!tm_manifest_owner(output->manifest, name, &owner, error))
            return false;
        if (owner != TM_OWNER_US && tm_manifest_find(output->manifest, name, &(TmMaking){0}))
            return tm_fail(error, ESTALE, "the source has changed since");
    }
    return true;
}

bool tm_output_is_model(const TmOutput *output)
{
    return output->is_folder || (output->in_place && output->layout->source->root);
}

void tm_output_misfits(const TmOutput *output, const TmPlan *plan, TmMessages messages)
{
    const char *path = output->path;
    g_autofree char *folder = output->is_folder ? g_strdup(path) : g_path_get_dirname(path);
    if (tm_output_is_model(output))
        tm_misfits_find(output->layout, plan, output->published || output->in_place ? folder : NULL,
                        messages);
}

static bool check_file(const TmOutput *output, GError **error)
{
    return output->force || tm_manifest_check(output->manifest, "", error);
}

static bool prepare_file(TmOutput *output, const TmNewFile *file, TmProgress *progress, GError **error)
{
    g_autofree char *path = tm_workdir_path(&output->work, PREPARED);
    return check_file(output, error) &&
           tm_write_replacement(output, file, path, (TmMaking){0}, progress, error) &&
           tm_stamp_path(path, &output->next_stamp, error);
}

static char *cloning_note(const TmProgress *progress)
{
    g_autofree char *cloned = g_format_size(progress->cloned);
    g_autofree char *copied = g_format_size(progress->done - progress->cloned);
    if (!progress->clone_refusal)
        return g_strdup_printf("cloned %s, copied %s", cloned, copied);
    return g_strdup_printf("cloned %s, copied %s: %s", cloned, copied,
                           progress->clone_refusal == EXDEV ? "the source is on another filesystem"
                                                            : "this filesystem cannot clone");
}

/* Small ones that lie far away come side by side. They leave room for the weights. */
static void expect_companions(const GPtrArray *files, TmForecast *forecast)
{
    enum { MAX_EXPECTED = 16 << 20 };
    for (uint64_t i = 0, room = MAX_EXPECTED; i < files->len; i++) {
        TmFile *original = ((const TmNewFile *)files->pdata[i])->original;
        uint64_t size = original && tm_file_size(original) <= room ? tm_file_size(original) : 0;
        tm_forecast_add(forecast, (TmRange){original, 0, size});
        room -= size;
    }
    tm_forecast_issue(forecast);
}

bool tm_output_prepare(TmOutput *output, const TmPlan *plan, TmProgress *progress, GError **error)
{
    g_autoptr(GPtrArray) files = tm_layout_files(output->layout, plan, error);
    if (!files)
        return false;
    for (guint i = 0; i < files->len; i++)
        progress->total += ((const TmNewFile *)files->pdata[i])->image->size;
    g_auto(TmForecast) forecast = {0};
    expect_companions(files, &forecast);
    g_ptr_array_set_size(output->fresh, 0);
    g_ptr_array_set_size(output->stale, 0);
    output->recopied = 0;
    output->obstacle = NULL;
    bool ok = output->is_folder ? tm_folder_prepare(output, files, plan->notes, progress, error)
                                : prepare_file(output, files->pdata[0], progress, error);
    if (ok && output->recopied >= tm_pile_threshold()) {
        g_autofree char *size = g_format_size(output->recopied);
        g_ptr_array_add(plan->notes, g_strdup_printf("copied %s, as %s", size, output->obstacle));
    }
    if (ok && output->options.reflink)
        g_ptr_array_add(plan->notes, cloning_note(progress));
    return ok;
}

bool tm_output_rehearse(const TmOutput *output, const TmPlan *plan, GArray *listing, TmProgress *progress,
                        GError **error)
{
    g_autoptr(GPtrArray) files = tm_layout_files(output->layout, plan, error);
    g_autofree char *name = g_path_get_basename(output->path);
    for (guint i = 0; files && i < files->len; i++) {
        const TmNewFile *file = files->pdata[i];
        if (!tm_image_measure(file->image, progress, error))
            return false;
        if (file->kind != TM_NEW_UNTOUCHED || !file->in_output || file->recipe)
            g_array_append_vals(
                listing,
                &(TmListed){g_string_chunk_insert(plan->names, *file->path ? file->path : name),
                            file->image->size},
                1);
    }
    return files != NULL;
}

static bool install_file(TmOutput *output, bool *installed, GError **error)
{
    g_autofree char *path = tm_workdir_path(&output->work, PREPARED);
    *installed = check_file(output, error) && tm_rename(path, output->path, error);
    return *installed && tm_sync_parent(output->path, error);
}

bool tm_output_install(TmOutput *output, bool *installed, GError **error)
{
    bool ok = output->is_folder ? tm_swap_install(output, installed, error)
                                : install_file(output, installed, error);
    if (*installed)
        output->published = true;
    for (guint i = 0; ok && i < output->fresh->len; i++)
        tm_manifest_arrived(output->manifest, output->fresh->pdata[i]);
    for (guint i = 0; ok && i < output->stale->len; i++)
        tm_manifest_forget(output->manifest, output->stale->pdata[i]);
    return ok;
}

bool tm_output_claim(TmOutput *output, bool all, GError **error)
{
    if (output->is_folder)
        return tm_folder_claim(output, all, error);
    /* --force needs no entry, and may be meant for a file that cannot be read. */
    return tm_manifest_take(output->manifest, "", (TmMaking){0}, output->force ? NULL : error) ||
           output->force;
}

bool tm_output_settle(TmOutput *output, GError **error)
{
    g_autofree char *path = tm_workdir_path(&output->work, PREPARED);
    return tm_remove_all(path, error) && tm_swap_settle(output, error);
}
