/* tensormount cat and tensormount extract: the files of a mount, without the mount. */
#include "cli/commands.h"
#include "command/source.h"
#include "format/metadata.h"
#include "tensor/view.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* A file that a mount would show: a tensor, or else a component's metadata. */
typedef struct {
    char *path;
    const TmTensor *tensor;
    GTree *metadata;
} Shown;

static void shown_clear(gpointer shown)
{
    g_free(((Shown *)shown)->path);
}

/* Gives the number of shortened names in *shortened. */
static GArray *list_shown(const TmOptions *options, const TmCheckpoint *checkpoint, const GPtrArray *tensors,
                          bool metadata, guint *shortened)
{
    GArray *all = g_array_new(FALSE, FALSE, sizeof(Shown));
    g_array_set_clear_func(all, shown_clear);
    g_auto(TmNames) names = {0};
    tm_names_init(&names, options->config.tree);
    g_autoptr(GString) path = g_string_new(NULL);
    for (guint i = 0; i < tensors->len; i++) {
        tm_checkpoint_path(checkpoint, ((const TmTensor *)tensors->pdata[i])->name, &names, path);
        g_array_append_vals(all, &(Shown){.path = g_strdup(path->str), .tensor = tensors->pdata[i]}, 1);
    }
    for (guint i = 0; metadata && i < checkpoint->components->len; i++) {
        const TmComponent *component = checkpoint->components->pdata[i];
        if (g_tree_nnodes(component->metadata) > 0)
            g_array_append_vals(all,
                                &(Shown){.path = g_strconcat(component->prefix, TM_METADATA_FILE, NULL),
                                         .metadata = component->metadata},
                                1);
    }
    *shortened = g_hash_table_size(names.shortened);
    return all;
}

static bool write_shown(const Shown *shown, const TmNpyStyle *style, int fd, TmProgress *progress,
                        GError **error)
{
    if (shown->tensor)
        return tm_view_write(shown->tensor, style, tm_view_size(shown->tensor, style), fd, progress, error);
    g_autoptr(GBytes) text = tm_metadata_format(shown->metadata);
    return tm_write(fd, g_bytes_get_data(text, NULL), g_bytes_get_size(text)) ||
           tm_fail_errno(error, "cannot write");
}

static uint64_t shown_bytes(const Shown *shown, const TmNpyStyle *style)
{
    return shown->tensor ? tm_view_size(shown->tensor, style) : 0;
}

int tm_run_cat(TmOptions *options, TmConsole *console, GError **error)
{
    const char *name = options->arguments[1];
    g_autofree char *source = tm_source_shown(options->arguments[0]);
    const TmNpyStyle *style = &options->config.style;
    g_autoptr(TmCheckpoint) checkpoint = tm_open_source(options, console, options->arguments[0], error);
    if (!checkpoint)
        return TM_EXIT_FAILED;
    Shown wanted = {.tensor = tm_checkpoint_find(checkpoint, name)};
    if (!wanted.tensor) {
        guint shortened = 0;
        g_autoptr(GPtrArray) tensors = tm_checkpoint_sorted(checkpoint);
        g_autoptr(GArray) all = list_shown(options, checkpoint, tensors, true, &shortened);
        for (guint i = 0; i < all->len; i++)
            if (strcmp(g_array_index(all, Shown, i).path, name) == 0)
                wanted =
                    (Shown){NULL, g_array_index(all, Shown, i).tensor, g_array_index(all, Shown, i).metadata};
    }
    TmProgress progress = tm_meter(console, "writing", shown_bytes(&wanted, style));
    if (!wanted.tensor && !wanted.metadata)
        tm_set_error(error, ENOENT, "%s has no tensor '%s'; 'tensormount ls' lists them", source, name);
    else if (wanted.tensor && isatty(STDOUT_FILENO))
        tm_set_error(error, EINVAL, "a .npy file is binary; redirect it to a file or a pipe");
    else if (write_shown(&wanted, style, STDOUT_FILENO, &progress, error))
        return TM_EXIT_OK;
    return TM_EXIT_FAILED;
}

/* Opens the folder that holds `path` below `root`, following no link. A missing folder is made with the
 * mode `make`; if that is 0, it gives -1 without an error. */
static int open_parent(int root, const char *path, mode_t make, GError **error)
{
    g_auto(GStrv) names = g_strsplit(path, "/", 0);
    g_auto(TmFd) folder = fcntl(root, F_DUPFD_CLOEXEC, 0);
    for (char **name = names; folder >= 0 && name[1]; name++) {
        g_auto(TmFd) above = g_steal_fd(&folder);
        if (!make || mkdirat(above, *name, make) == 0 || errno == EEXIST)
            folder = openat(above, *name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    if (folder < 0 && errno == ENOTDIR)
        tm_set_error(error, ENOTDIR, "a file or a link is in the place of a folder on its way");
    else if (folder < 0 && (make || errno != ENOENT))
        tm_set_errno(error, "cannot open its folder");
    return g_steal_fd(&folder);
}

static const char *file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool check_free(int root, const char *path, bool force, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_auto(TmFd) folder = open_parent(root, path, 0, &failure);
    struct stat st;
    if (failure)
        return tm_fail(error, failure->code, "%s", failure->message);
    if (folder < 0 || fstatat(folder, file_name(path), &st, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT || tm_fail_errno(error, "cannot look at it");
    if (S_ISDIR(st.st_mode))
        return tm_fail(error, EISDIR, "a folder is in its place");
    return force || tm_fail(error, EEXIST, "it exists; use --force to overwrite it");
}

/* The file appears whole or not at all. */
static bool extract_one(int root, const TmCheckpoint *source, const Shown *shown, const TmNpyStyle *style,
                        TmProgress *progress, GError **error)
{
    g_auto(TmFd) folder = open_parent(root, shown->path, tm_checkpoint_tree_readers(source), error);
    if (folder < 0)
        return false;
    g_autofree char *partial = g_strdup_printf(".tensormount-%08x", g_random_int());
    g_auto(TmFd) fd =
        openat(folder, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE & source->readers);
    if (fd < 0)
        return tm_fail_errno(error, "cannot create it");
    if (write_shown(shown, style, fd, progress, error)) {
        if (close(g_steal_fd(&fd)) == 0 && renameat(folder, partial, folder, file_name(shown->path)) == 0)
            return true;
        tm_set_errno(error, "cannot write");
    }
    (void)unlinkat(folder, partial, 0);
    return false;
}

static bool extract_all(const TmOptions *options, TmConsole *console, const TmCheckpoint *source,
                        const GArray *all, const char *target, GError **error)
{
    const TmNpyStyle *style = &options->config.style;
    g_auto(TmFd) root = g_mkdir_with_parents(target, (int)tm_checkpoint_tree_readers(source)) == 0
                            ? open(target, O_PATH | O_DIRECTORY | O_CLOEXEC)
                            : -1;
    if (root < 0)
        return tm_fail_errno(error, "cannot make the folder %s", target);
    TmProgress progress = tm_meter(console, "extracting", 0);
    for (guint i = 0; i < all->len; i++) {
        const Shown *shown = &g_array_index(all, Shown, i);
        if (!check_free(root, shown->path, options->config.force, error))
            return tm_fail_prefix(error, "%s/%s: ", target, shown->path);
        progress.total += shown_bytes(shown, style);
    }
    if (!console->protect(error))
        return false;
    for (guint i = 0; i < all->len; i++) {
        const Shown *shown = &g_array_index(all, Shown, i);
        if (!extract_one(root, source, shown, style, &progress, error))
            return tm_fail_prefix(error, "%s/%s: ", target, shown->path);
    }
    return true;
}

int tm_run_extract(TmOptions *options, TmConsole *console, GError **error)
{
    char *const *globs = options->arguments + 2;
    g_autoptr(TmCheckpoint) checkpoint = tm_open_source(options, console, options->arguments[0], error);
    g_autoptr(GPtrArray) tensors = checkpoint ? tm_select(checkpoint, globs, TM_METADATA_FILE, error) : NULL;
    if (!tensors)
        return TM_EXIT_FAILED;
    guint shortened = 0;
    g_autoptr(GArray) all =
        list_shown(options, checkpoint, tensors, tm_matches(globs, TM_METADATA_FILE, NULL), &shortened);
    if (shortened)
        tm_tell(console, "warning: %u name%s too long for a file and shortened; pack cannot restore that",
                shortened, shortened == 1 ? " is" : "s are");
    return extract_all(options, console, checkpoint, all, options->arguments[1], error) ? TM_EXIT_OK
                                                                                        : TM_EXIT_FAILED;
}
