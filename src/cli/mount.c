/* tensormount [SOURCE...] MOUNTPOINT, and its end. */
#include "cli/commands.h"
#include "command/source.h"
#include "fuse/daemon.h"
#include "publish/migrate/exchange.h"

#include <string.h>
#include <unistd.h>

static bool is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0' || length == 1);
}

static bool is_hidden(const char *source, const char *mountpoint)
{
    g_autofree char *real = realpath(source, NULL);
    return is_within(source, mountpoint) || (real && is_within(real, mountpoint));
}

static bool resolve_output(TmConfig *config, TmConsole *console, const char *mountpoint, GError **error)
{
    g_autofree char *given = g_steal_pointer(&config->output);
    g_autofree char *lexical = g_canonicalize_filename(given, NULL);
    g_autoptr(GError) unresolved = NULL;
    g_autofree char *path = tm_absolute(given, &unresolved);
    /* The mount point may not exist yet, and then neither does a path below it. */
    if (is_within(path ? path : lexical, mountpoint))
        return tm_fail(error, EINVAL, "the output %s is under the mount point; choose a place outside it",
                       given);
    if (!path)
        return tm_fail(error, unresolved->code, "cannot write %s", unresolved->message);
    bool folder = g_str_has_suffix(given, "/");
    if ((folder || config->layout.max_shard_size) && is_within(mountpoint, path))
        return tm_fail(error, EINVAL,
                       "the mount point is inside the output folder %s; choose a place outside it", given);
    config->output = g_strconcat(path, folder ? "/" : "", NULL);
    /* The source may be named by a file that only this brings back. */
    return tm_wait_for_writer(console, path, error) && tm_recover(path, error);
}

static bool has_option(const TmOptions *options, const char *name)
{
    return g_ptr_array_find_with_equal_func(options->fuse_options, name, g_str_equal, NULL);
}

/* mount(8) passes on all the options of fstab, and only the kernel's can change. */
static bool remount(const TmOptions *options, TmConsole *console, const char *mountpoint, GError **error)
{
    const TmConfig *config = &options->config;
    TmMountInfo info;
    if (!tm_mount_find(mountpoint, &info, error))
        return false;
    if (config->output && !info.writable)
        return tm_fail(error, EROFS, "a remount cannot give %s an output; unmount it and mount it again",
                       mountpoint);
    if (config->output || config->tree || config->style.raw || config->style.align ||
        config->opening.salvage || config->opening.dequantize || config->opening.unwrap ||
        config->opening.computing)
        tm_tell(console, "a remount changes only ro, rw, exec and noexec; any other option stays as it was");
    return tm_mount_change(mountpoint, !info.writable || has_option(options, "ro"),
                           has_option(options, "noexec"), error);
}

int tm_run_mount(TmOptions *options, TmConsole *console, GError **error)
{
    TmConfig *config = &options->config;
    int sources = options->count - 1;
    g_autofree char *mountpoint = tm_mount_path(options->arguments[sources], error);
    if (mountpoint && options->remount)
        return remount(options, console, mountpoint, error) ? TM_EXIT_OK : TM_EXIT_FAILED;
    if (!mountpoint || (config->output && !resolve_output(config, console, mountpoint, error)))
        return TM_EXIT_FAILED;
    /* An fstab line cannot leave its source out. */
    if (sources == 1 && config->output && strcmp(options->arguments[0], "none") == 0 &&
        !g_file_test("none", G_FILE_TEST_EXISTS))
        sources = 0;

    TmMountInfo info;
    g_autoptr(GPtrArray) covered =
        sources || tm_mount_find(mountpoint, &info, NULL) ? NULL : tm_list_folder(mountpoint, NULL);
    if (covered && covered->len > 0)
        tm_tell(
            console,
            "warning: %s is the mount point, and its files are hidden; a source goes before the mount point",
            mountpoint);

    config->sources = g_new0(char *, (gsize)sources + 1);
    for (int i = 0; i < sources; i++) {
        if (!tm_wait_for_writer(console, options->arguments[i], error) ||
            !(config->sources[i] = tm_source_anchor(options->arguments[i], error)))
            return TM_EXIT_FAILED;
    }
    /* mount -a knows a mount by the source that fstab gives it. */
    const char *unnamed = options->count > 1 ? "none" : config->output;
    g_autofree char *name = tm_source_shown(sources ? config->sources[0] : unnamed);
    return tm_daemon_run(&(TmMountConfig){config, name, mountpoint, options->fuse_options,
                                          options->foreground, options->debug, options->single_thread,
                                          options->no_autosave,
                                          config->sources[0] && is_hidden(config->sources[0], mountpoint)});
}

/* Our own working folder may be in the mount. */
int tm_run_unmount(TmOptions *options, TmConsole *console, GError **error)
{
    g_autofree char *given = options->arguments[0];
    options->arguments[0] = tm_mount_path(given, error);
    bool left =
        options->arguments[0] && (chdir("/") == 0 || tm_fail_errno(error, "cannot leave the working folder"));
    return left ? tm_unmount(options, console, error) : TM_EXIT_FAILED;
}
