#include "output/output.h"

#include "format/text.h"
#include "output/copy.h"
#include "output/folder/model_folder.h"
#include "output/folder/survey.h"
#include "output/folder/swap.h"
#include "output/misfits.h"
#include "output/replace.h"
#include "source/names.h"
#include "source/open.h"

#include <fcntl.h>
#include <string.h>

#define PREPARED "output.tmp"
#define IN_CACHE "/(models|datasets|spaces)--[^/]+/(snapshots|blobs)/"

struct TmOutput {
    TmTarget target;
    bool is_folder;
    bool slash; /* the user ended its path with one */
    TmLayoutOptions options;
    TmLayout *layout;
    TmModelFolder *folder; /* NULL for a single file */
    bool published;
    bool in_place;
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

bool tm_output_means_folder(const char *path, TmLayoutOptions options)
{
    return options.max_shard_size || g_str_has_suffix(path, "/");
}

TmOutput *tm_output_look(const char *path, TmLayoutOptions options, GError **error)
{
    g_autoptr(TmOutput) output = g_new0(TmOutput, 1);
    output->is_folder = tm_output_means_folder(path, options);
    output->slash = g_str_has_suffix(path, "/");
    output->options = options;
    TmTarget *target = &output->target;
    target->path = tm_absolute(path, error);
    if (!target->path || !check_kind(target->path, output->is_folder, error))
        return NULL;
    target->claims = tm_claims_new(target->path);
    target->updating =
        g_file_test(target->path, G_FILE_TEST_IS_DIR) && !g_file_test(target->path, G_FILE_TEST_IS_SYMLINK);
    return g_steal_pointer(&output);
}

TmOutput *tm_output_open(const char *path, TmLayoutOptions options, bool force, GError **error)
{
    g_autoptr(TmOutput) output = tm_output_look(path, options, error);
    if (!output || !tm_workdir_open(&output->target.work, output->target.path, error) ||
        !tm_output_settle(output, error))
        return NULL;
    output->target.force = force;
    return g_steal_pointer(&output);
}

bool tm_output_recover(const char *path, GError **error)
{
    g_autofree char *absolute = tm_absolute(path, NULL);
    if (!absolute || !tm_workdir_exists(absolute))
        return true;
    TmTarget target = {.path = absolute};
    bool ok = tm_workdir_open(&target.work, absolute, error) && tm_swap_settle(&target, error);
    tm_workdir_close(&target.work);
    return ok;
}

void tm_output_free(TmOutput *output)
{
    tm_workdir_close(&output->target.work);
    g_clear_pointer(&output->folder, tm_model_folder_free);
    g_clear_pointer(&output->layout, tm_layout_free);
    g_clear_pointer(&output->target.claims, tm_claims_free);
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
    return output->is_folder;
}

bool tm_output_exists(const TmOutput *output)
{
    struct stat st;
    if (lstat(output->target.path, &st) != 0)
        return errno != ENOENT;
    g_autoptr(GPtrArray) names = S_ISDIR(st.st_mode) ? tm_list_folder(output->target.path, NULL) : NULL;
    return !names || names->len > 0;
}

bool tm_output_lacks(const TmOutput *output, const char *path)
{
    g_autofree char *whole = g_build_filename(output->target.path, path, NULL);
    struct stat st;
    return lstat(whole, &st) != 0 && errno == ENOENT;
}

bool tm_output_stamp(const TmOutput *output, uint64_t *stamp, GError **error)
{
    return output->is_folder ? tm_folder_stamp(output->target.path, NULL, false, stamp, error)
                             : tm_stamp_path(output->target.path, stamp, error);
}

bool tm_output_stamp_v1(const TmOutput *output, uint64_t *stamp, GError **error)
{
    return output->is_folder ? tm_folder_stamp(output->target.path, NULL, true, stamp, error)
                             : tm_output_stamp(output, stamp, error);
}

/* Counts the shards that lie where the output would put them, and those that are in its way at all. */
static void count_shared(const TmOutput *output, const TmCheckpoint *source, guint *placed, guint *shared)
{
    const char *path = output->target.path;
    for (guint i = 0; i < source->shards->len; i++) {
        const TmShard *shard = tm_checkpoint_shard(source, i);
        g_autofree char *place = output->is_folder ? g_path_get_dirname(tm_file_path(shard->file))
                                                   : g_strdup(tm_file_path(shard->file));
        g_autofree char *ours =
            g_build_filename(path, output->is_folder ? shard->component->folder : "", NULL);
        bool there = tm_same_file(place, ours);
        *placed += there;
        *shared += there || tm_same_file(place, path);
    }
}

bool tm_output_is_source(const TmOutput *output, const TmCheckpoint *source, bool *same, GError **error)
{
    guint placed = 0;
    guint shared = 0;
    count_shared(output, source, &placed, &shared);
    for (guint i = 0; shared && i < source->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(source, i);
        if (component->foreign || component->dequantized)
            return tm_fail(
                error, EINVAL, "%s is or holds a source that %s; choose another output", output->target.path,
                component->foreign ? "is not SafeTensors, as every output is" : "--dequantize would destroy");
    }
    bool held_open = true;
    for (guint i = 0; i < source->shards->len; i++)
        held_open &= tm_file_descriptor(tm_checkpoint_file(source, i)) >= 0;
    const TmComponent *first = tm_checkpoint_component(source, 0);
    g_autofree char *lead =
        first->lead ? g_build_filename(source->root, first->folder, first->lead, NULL) : NULL;
    *same = placed > 0 && placed == source->shards->len && (output->is_folder || placed == 1);
    if (*same && output->is_folder && !(source->whole && !source->merged)) {
        /* The folder must be nothing more than this source, or publishing would replace too much. */
        g_autoptr(TmCheckpoint) there =
            tm_checkpoint_open((const char *[]){output->target.path, NULL}, (TmOpening){0}, NULL);
        *same = there && there->shards->len == placed;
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

static bool is_in_cache(const TmOutput *output, const TmCheckpoint *source)
{
    for (guint i = 0; i < source->components->len; i++) {
        const char *folder = output->is_folder ? tm_checkpoint_component(source, i)->folder : "";
        g_autofree char *place = g_strconcat(output->target.path, "/", folder, NULL);
        if (g_regex_match_simple(IN_CACHE, place, G_REGEX_RAW, 0))
            return true;
    }
    return false;
}

bool tm_output_admit(const TmOutput *output, const TmCheckpoint *source, GError **error)
{
    const char *path = output->target.path;
    if (!output->slash && tm_promises_other_format(path))
        return tm_fail(error, EINVAL,
                       "%s would be SafeTensors, as every output is; name it *" TM_ARCHIVE_SUFFIX, path);
    return !is_in_cache(output, source) ||
           tm_fail(
               error, EPERM,
               "%s is in a Hugging Face cache, where other programs would take the result for the published "
               "model; choose an output outside it",
               path);
}

bool tm_output_holds_ours(const TmOutput *output, const TmCheckpoint *source, GError **error)
{
    for (guint i = 0; i < source->shards->len; i++) {
        g_autofree char *name = tm_shard_path(tm_checkpoint_shard(source, i));
        TmOwner owner = TM_OWNER_NOBODY;
        if (!tm_claims_owner(output->target.claims, output->is_folder ? name : "", &owner, error))
            return false;
        if (owner != TM_OWNER_US)
            return tm_fail(error, ESTALE, "the source has changed since");
    }
    return true;
}

bool tm_output_follow(TmOutput *output, const TmCheckpoint *source, bool in_place, GError **error)
{
    g_clear_pointer(&output->folder, tm_model_folder_free);
    g_clear_pointer(&output->layout, tm_layout_free);
    output->in_place = in_place;
    TmLayoutKind kind = in_place && output->target.updating ? TM_LAYOUT_IN_PLACE : TM_LAYOUT_FOLDER;
    output->layout = tm_layout_new(output->is_folder ? kind : TM_LAYOUT_FILE, source, output->target.path,
                                   output->options, error);
    if (output->layout && output->is_folder)
        output->folder = tm_model_folder_new(&output->target, output->layout, in_place);
    return output->layout != NULL;
}

const TmLayout *tm_output_layout(const TmOutput *output)
{
    return output->layout;
}

const TmModel *tm_output_model(const TmOutput *output)
{
    return tm_layout_model(output->layout);
}

GPtrArray *tm_output_advice(const TmOutput *output, const TmCheckpoint *source, bool in_place, bool casts)
{
    GPtrArray *advice = g_ptr_array_new_with_free_func(g_free);
    const char *path = output->target.path;
    g_autofree char *config =
        source->root
            ? g_build_filename(source->root, tm_checkpoint_component(source, 0)->folder, "config.json", NULL)
            : NULL;
    if (output->is_folder || !config || !g_file_test(config, G_FILE_TEST_IS_REGULAR))
        return advice;
    if (in_place && casts)
        g_ptr_array_add(
            advice,
            g_strdup_printf(
                "note: loaders convert to the dtype in %s, which changes only if the output is its folder",
                config));
    else if (!in_place && source->whole)
        g_ptr_array_add(
            advice,
            g_strdup_printf(
                "note: the output is one file of tensors; %s/ would be a model folder, and keep the config",
                path));
    return advice;
}

bool tm_output_is_model(const TmOutput *output)
{
    return output->is_folder || (output->in_place && tm_layout_source(output->layout)->root);
}

void tm_output_misfits(const TmOutput *output, const TmContents *contents, bool published,
                       TmMessages messages)
{
    const char *path = output->target.path;
    g_autofree char *folder = output->is_folder ? g_strdup(path) : g_path_get_dirname(path);
    if (tm_output_is_model(output))
        tm_misfits_find(output->layout, contents, published || output->in_place ? folder : NULL, messages);
}

static bool check_file(const TmOutput *output, GError **error)
{
    return output->target.force || tm_claims_check(output->target.claims, "", error);
}

static bool prepare_file(TmOutput *output, const TmNewFile *file, TmProgress *progress, uint64_t *stamp,
                         GError **error)
{
    g_autofree char *path = tm_workdir_path(&output->target.work, PREPARED);
    g_autoptr(TmImage) image = tm_layout_image(output->layout, file, error);
    return image && check_file(output, error) &&
           tm_write_replacement(path, &output->target, "", image, file->readers, progress, error) &&
           tm_claims_expect(output->target.claims, "", path, TM_LABEL_MOUNT, error) &&
           tm_stamp_path(path, stamp, error);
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

bool tm_output_prepare(TmOutput *output, const TmContents *contents, GPtrArray *notes, TmProgress *progress,
                       uint64_t *stamp, GError **error)
{
    g_autoptr(GArray) files = tm_layout_files(output->layout, contents, false, notes, error);
    if (!files)
        return false;
    for (guint i = 0; i < contents->items->len; i++)
        progress->total += tm_item_size(&g_array_index(contents->items, TmItem, i));
    bool ok =
        output->folder
            ? tm_model_folder_prepare(output->folder, files, output->published, notes, progress, stamp, error)
            : prepare_file(output, &g_array_index(files, TmNewFile, 0), progress, stamp, error);
    if (ok && output->options.reflink)
        g_ptr_array_add(notes, cloning_note(progress));
    return ok;
}

bool tm_output_rehearse(const TmOutput *output, const TmContents *contents, GPtrArray *notes,
                        GString *listing, TmProgress *progress, GError **error)
{
    g_autoptr(GArray) files = tm_layout_files(output->layout, contents, false, notes, error);
    g_autofree char *name = g_path_get_basename(output->target.path);
    for (guint i = 0; files && i < files->len; i++) {
        const TmNewFile *file = &g_array_index(files, TmNewFile, i);
        g_autoptr(TmImage) image = tm_layout_image(output->layout, file, error);
        if (!image || !tm_image_measure(image, progress, error))
            return false;
        tm_append_line(listing, "%15" G_GUINT64_FORMAT "  %s", image->size, *file->path ? file->path : name);
    }
    return files != NULL;
}

static bool install_file(TmOutput *output, bool *installed, GError **error)
{
    g_autofree char *path = tm_workdir_path(&output->target.work, PREPARED);
    *installed = check_file(output, error) && tm_rename(path, output->target.path, error);
    if (*installed)
        tm_claims_arrived(output->target.claims, "");
    return *installed && tm_sync_parent(output->target.path, error);
}

bool tm_output_install(TmOutput *output, bool *installed, GError **error)
{
    bool ok = output->folder ? tm_model_folder_install(output->folder, installed, error)
                             : install_file(output, installed, error);
    output->published |= *installed;
    return ok;
}

TmClaims *tm_output_claims(const TmOutput *output)
{
    return output->target.claims;
}

bool tm_output_claim(TmOutput *output, bool all, GError **error)
{
    if (output->folder)
        return tm_model_folder_claim(output->folder, all, error);
    /* --force needs no claim, and may be meant for a file that cannot be read. */
    return tm_claims_take(output->target.claims, "", output->target.force ? NULL : error) ||
           output->target.force;
}

void tm_output_resume(TmOutput *output)
{
    output->published = true;
}

bool tm_output_settle(TmOutput *output, GError **error)
{
    g_autofree char *path = tm_workdir_path(&output->target.work, PREPARED);
    return tm_remove_all(path, error) && tm_swap_settle(&output->target, error);
}
