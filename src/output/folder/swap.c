#include "output/folder/swap.h"

#include "format/text.h"
#include "source/discover.h"

#include <string.h>
#include <unistd.h>

#define STEPS_DRAFT TM_SWAP_STEPS ".tmp"

typedef struct {
    const TmOutput *output;
    char *next;
    TmManifest *manifest;
    GPtrArray *fresh; /* the paths that are still to come */
    GPtrArray *gone;  /* the paths to delete before that */
} Swap;

static bool delete_ours(const Swap *swap, bool indexes, GError **error)
{
    bool any = false;
    for (guint i = 0; i < swap->gone->len; i++) {
        const char *name = swap->gone->pdata[i];
        TmOwner owner = TM_OWNER_NOBODY;
        if (tm_is_index_name(name) == indexes && !tm_manifest_owner(swap->manifest, name, &owner, error))
            return false;
        g_autofree char *path = g_build_filename(swap->output->path, name, NULL);
        if (owner == TM_OWNER_US && unlink(path) != 0)
            return tm_fail_errno(error, "cannot remove %s", path);
        any |= tm_is_index_name(name) == indexes;
    }
    return !any || tm_sync_parents(swap->output->path, swap->gone, error);
}

/* A folder that holds anything else stays. */
static void prune_folders(const Swap *swap)
{
    for (guint i = 0; i < swap->gone->len; i++) {
        g_autofree char *name = g_strdup(swap->gone->pdata[i]);
        for (char *slash; (slash = strrchr(name, '/'));) {
            *slash = '\0';
            g_autofree char *folder = g_build_filename(swap->output->path, name, NULL);
            (void)rmdir(folder);
        }
    }
}

static mode_t as_prepared(const char *folder, const void *next)
{
    g_autofree char *path = g_build_filename(next, folder, NULL);
    struct stat st;
    return stat(path, &st) == 0 ? tm_readers(st.st_mode) : 0;
}

/* Whether this is a folder with no files below it but those that are `leaving` (or NULL). */
static bool is_vacated(const char *root, const char *name, GPtrArray *leaving)
{
    g_autofree char *path = g_build_filename(root, name, NULL);
    struct stat st;
    g_autoptr(GPtrArray) names =
        lstat(path, &st) == 0 && S_ISDIR(st.st_mode) ? tm_list_folder(path, NULL) : NULL;
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *below = g_build_filename(name, names->pdata[i], NULL);
        if (!(leaving && g_ptr_array_find_with_equal_func(leaving, below, g_str_equal, NULL)) &&
            !is_vacated(root, below, leaving))
            return false;
    }
    return names != NULL;
}

static bool move_in(const Swap *swap, bool indexes, GError **error)
{
    const char *root = swap->output->path;
    g_autoptr(GPtrArray) moved = g_ptr_array_new();
    for (guint i = 0; i < swap->fresh->len; i++) {
        char *name = swap->fresh->pdata[i];
        if (tm_is_index_name(name) != indexes)
            continue;
        g_autofree char *from = g_build_filename(swap->next, name, NULL);
        g_autofree char *to = g_build_filename(root, name, NULL);
        if (!tm_manifest_check(swap->manifest, name, error) ||
            (is_vacated(root, name, NULL) && !tm_remove_all(to, error)) ||
            !tm_make_parents(root, name, as_prepared, swap->next, error) || !tm_rename(from, to, error))
            return false;
        g_ptr_array_add(moved, name);
    }
    return tm_sync_parents(root, moved, error);
}

/* One file that replaces another needs no gap between them. */
static bool read_steps(Swap *swap, const char *steps, size_t size, GError **error)
{
    guint shards = 0;
    bool deletes = false;
    for (const char *step = steps; step < steps + size; step += strlen(step) + 1) {
        if (*step == TM_STEP_KNOWN)
            tm_manifest_restore(swap->manifest, step + 1);
        if ((*step != TM_STEP_PUT && *step != TM_STEP_DELETE) || !tm_path_stays_inside(step + 1))
            continue;
        char *name = (char *)step + 1;
        g_autofree char *from = g_build_filename(swap->next, name, NULL);
        struct stat st;
        bool to_come = *step == TM_STEP_PUT && lstat(from, &st) == 0;
        if (*step == TM_STEP_PUT && !to_come && errno != ENOENT)
            return tm_fail_errno(error, "%s", from);
        if (to_come)
            g_ptr_array_add(swap->fresh, name);
        shards += tm_is_checkpoint_name(name);
        deletes |= *step == TM_STEP_DELETE;
        if (*step == TM_STEP_DELETE || (to_come && tm_is_checkpoint_name(name)))
            g_ptr_array_add(swap->gone, name);
    }
    if (shards == 1 && !deletes)
        g_ptr_array_set_size(swap->gone, 0);
    return true;
}

/* Every step can be repeated. */
static bool follow_steps(const TmOutput *output, const char *path, GError **error)
{
    g_autofree char *next = tm_workdir_path(&output->work, TM_SWAP_NEXT);
    /* Only we write it, so it needs no watch, which a cloud drive's late timestamps would trip. */
    g_autofree char *steps = NULL;
    gsize size = 0;
    g_autoptr(GError) failure = NULL;
    if (!g_file_get_contents(path, &steps, &size, &failure))
        return tm_fail(error, EIO, "%s", failure->message);
    g_autoptr(GPtrArray) fresh = g_ptr_array_new();
    g_autoptr(TmManifest) manifest = tm_manifest_new(output->path);
    g_autoptr(GPtrArray) gone = g_ptr_array_new();
    Swap swap = {output, next, manifest, fresh, gone};
    if (!read_steps(&swap, steps, size, error) || !tm_sync_folder(output->work.path, error) ||
        !delete_ours(&swap, true, error) || !delete_ours(&swap, false, error) ||
        !move_in(&swap, false, error) || !move_in(&swap, true, error) || !tm_remove_all(path, error) ||
        !tm_sync_folder(output->work.path, error))
        return false;
    prune_folders(&swap);
    return true;
}

static bool finish_update(const TmOutput *output, GError **error)
{
    g_autofree char *path = tm_workdir_path(&output->work, TM_SWAP_STEPS);
    struct stat st;
    if (lstat(path, &st) != 0)
        return errno == ENOENT || tm_fail_errno(error, "%s", path);
    return follow_steps(output, path, error) ||
           tm_fail_prefix(
               error,
               "the update of %s is unfinished, and the next publish or mount completes it: ", output->path);
}

static void add_step(GString *steps, char kind, const char *text)
{
    g_string_append_len(g_string_append_c(steps, kind), text, (gssize)strlen(text) + 1);
}

/* Through a link we would change another folder, and no rename leads into another filesystem. */
static bool check_way(const TmOutput *output, const char *name, GError **error)
{
    struct stat work = {0};
    if (strchr(name, '/') && stat(output->work.path, &work) != 0)
        return tm_fail_errno(error, "%s", output->work.path);
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++) {
        g_autofree char *folder = g_strdup_printf("%s/%.*s", output->path, (int)(slash - name), name);
        struct stat st;
        if (lstat(folder, &st) != 0)
            return errno == ENOENT || tm_fail_errno(error, "%s", folder);
        if (S_ISREG(st.st_mode) && g_ptr_array_find_with_equal_func(
                                       output->stale, folder + strlen(output->path) + 1, g_str_equal, NULL))
            return true;
        if (!S_ISDIR(st.st_mode) || st.st_dev != work.st_dev)
            return tm_fail(error, EXDEV,
                           "%s is a link, a mount point or a file, and we write only into plain folders",
                           folder);
    }
    return true;
}

bool tm_swap_begin(const TmOutput *output, GString *steps, GError **error)
{
    g_auto(GStrv) known = tm_manifest_list(output->manifest);
    for (char **file = known; *file; file++)
        add_step(steps, TM_STEP_KNOWN, *file);
    g_autofree char *draft = tm_workdir_path(&output->work, STEPS_DRAFT);
    g_autofree char *path = tm_workdir_path(&output->work, TM_SWAP_STEPS);
    return tm_write_file(draft, steps->str, steps->len, error) && tm_rename(draft, path, error);
}

static bool begin_update(const TmOutput *output, GError **error)
{
    g_autoptr(GString) steps = g_string_new(NULL);
    for (guint i = 0; i < output->fresh->len; i++) {
        const char *name = output->fresh->pdata[i];
        g_autofree char *path = g_build_filename(output->path, name, NULL);
        if (!check_way(output, name, error) || !tm_manifest_check(output->manifest, name, error))
            return false;
        if (g_file_test(path, G_FILE_TEST_IS_DIR) && !is_vacated(output->path, name, output->stale))
            return tm_fail(error, EEXIST,
                           "%s is a folder with files that are not ours; move it away and try again", path);
        add_step(steps, TM_STEP_PUT, name);
    }
    for (guint i = 0; i < output->stale->len; i++) {
        const char *name = output->stale->pdata[i];
        if (!tm_is_checkpoint_name(name) && !check_way(output, name, error))
            return false;
        add_step(steps, TM_STEP_DELETE, name);
    }
    return tm_swap_begin(output, steps, error);
}

bool tm_swap_install(TmOutput *output, bool *installed, GError **error)
{
    if (output->updating) {
        *installed = begin_update(output, error);
        return *installed && finish_update(output, error);
    }
    /* A folder cannot be renamed over a link. */
    if (g_file_test(output->path, G_FILE_TEST_IS_SYMLINK) && unlink(output->path) != 0)
        return tm_fail_errno(error, "cannot replace the link %s", output->path);
    g_autofree char *next = tm_workdir_path(&output->work, TM_SWAP_NEXT);
    *installed = tm_rename(next, output->path, error);
    return *installed && tm_sync_parent(output->path, error);
}

bool tm_swap_settle(TmOutput *output, GError **error)
{
    g_autofree char *next = tm_workdir_path(&output->work, TM_SWAP_NEXT);
    g_autofree char *draft = tm_workdir_path(&output->work, STEPS_DRAFT);
    if (!finish_update(output, error))
        return false;
    struct stat st;
    bool exists = lstat(output->path, &st) == 0;
    if (!exists && errno != ENOENT)
        return tm_fail_errno(error, "%s", output->path);
    output->updating = exists && S_ISDIR(st.st_mode);
    return tm_remove_all(next, error) && tm_remove_all(draft, error);
}
