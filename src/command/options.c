#include "command/options.h"

#include "format/text.h"
#include "output/output.h"

#include "source/computed/computing.h"
#include <limits.h>
#include <string.h>

const TmUsage tm_commands[] = {
    [TM_MOUNT] = {"", "[SOURCE...] MOUNTPOINT", 1, INT_MAX, "show each tensor as a .npy file"},
    [TM_COMMIT] = {"commit", "MOUNTPOINT", 1, 1, "publish now and wait"},
    [TM_UNMOUNT] = {"unmount", "MOUNTPOINT", 1, 1, "publish, unmount and wait"},
    [TM_STATUS] = {"status", "MOUNTPOINT", 1, 1, "pending changes, refused files"},
    [TM_LS] = {"ls", "SOURCE [GLOB...]", 1, INT_MAX, "list tensors"},
    [TM_CAT] = {"cat", "SOURCE TENSOR", 2, 2, "write one tensor as .npy"},
    [TM_EXTRACT] = {"extract", "SOURCE DIR [GLOB...]", 2, INT_MAX, "write tensors as .npy files"},
    [TM_PACK] = {"pack", "--output OUT INPUT...", 1, INT_MAX, "convert or combine into SafeTensors"},
    [TM_CHECK] = {"check", "SOURCE", 1, 1, "find damage, NaN and Inf"},
    [TM_DIFF] = {"diff", "A B [GLOB...]", 2, INT_MAX, "compare two checkpoints"},
    [TM_OPEN] = {"open", "SOURCE...", 1, INT_MAX, NULL},
    [TM_EDIT] = {"edit", "--output OUT [SOURCE...]", 0, INT_MAX, NULL},
};

static TmSetter set_output, set_cast, set_align, set_shard_size, set_list, set_include, set_exclude,
    set_rename, set_unwrap, set_lora, set_merge, set_base, set_weights, set_density, set_metadata,
    set_companion, set_threads, set_top, set_plot, set_atol, set_rtol;

#define IN(command) (1U << TM_##command)
#define WRITERS (IN(MOUNT) | IN(PACK) | IN(EDIT))
#define VIEWERS (IN(MOUNT) | IN(CAT) | IN(EXTRACT) | IN(OPEN) | IN(EDIT))
#define READERS (VIEWERS | IN(LS) | IN(PACK) | IN(CHECK) | IN(DIFF))
#define ANY (~0U)
#define FLAG(field) NULL, NULL, offsetof(TmOptions, field)

const TmOption tm_options[] = {
    {"include", 0, READERS, "GLOB", set_include, 0, "take only the tensors that match; repeatable",
     "Choosing tensors"},
    {"exclude", 0, READERS, "GLOB", set_exclude, 0, "leave out the tensors that match; repeatable", NULL},
    {"rename", 0, READERS, "REGEX=TEXT", set_rename, 0, "rewrite names, \\1 for a group; repeatable", NULL},
    {"unwrap", 0, READERS, "KEY", set_unwrap, 0, "take the model under a trainer's KEY; auto, none", NULL},
    {"metadata", 0, READERS, "GLOB", set_metadata, 0, "keep these strings of a pickle; repeatable", NULL},
    {"salvage", 0, READERS, FLAG(config.opening.salvage), "use the intact tensors of a damaged source", NULL},

    {"dequantize", 0, READERS, FLAG(config.opening.dequantize),
     "give quantized weights as their float32 values", "Computing values"},
    {"lora", 0, READERS, "PATH[:X]", set_lora, 0, "merge an adapter, at strength X; repeatable", NULL},
    {"merge", 0, READERS, "METHOD", set_merge, 0, "merge the sources: linear, slerp, task or ties", NULL},
    {"base", 0, READERS, "PATH", set_base, 0, "for task and ties: what they were tuned from", NULL},
    {"weights", 0, READERS, "A,B,...", set_weights, 0, "one for each source; for slerp, one from 0 to 1",
     NULL},
    {"density", 0, READERS, "D", set_density, 0, "for ties: the share of each difference to keep", NULL},

    {"output", 'O', WRITERS, "PATH", set_output, 0, "write a file, or a model folder if it ends in /",
     "Writing"},
    {"cast", 0, WRITERS, "[GLOB=]TYPE", set_cast, 0, "store floats as F32, F16 or BF16, or keep them", NULL},
    {"max-shard-size", 0, WRITERS, "SIZE", set_shard_size, 0, "write shards of at most 5GB, 512MiB or so",
     NULL},
    {"companion", 0, WRITERS, "GLOB", set_companion, 0, "take these files along too; repeatable", NULL},
    {"replace", 0, IN(PACK), FLAG(config.replace), "let a later input replace an earlier's tensors", NULL},
    {"reflink", 0, WRITERS, FLAG(config.layout.reflink), "share blocks with the source (XFS, btrfs)", NULL},
    {"force", 0, WRITERS | IN(EXTRACT), FLAG(config.force), "replace what is there", NULL},
    {"dry-run", 0, IN(PACK), FLAG(dry_run), "print the summary and the files; write nothing", NULL},
    {"no-autosave", 0, IN(MOUNT), FLAG(no_autosave), "publish only when asked, or at unmount", NULL},
    {"discard", 0, IN(UNMOUNT), FLAG(discard), "drop what is unpublished", NULL},

    {"tree", 0, VIEWERS | IN(PACK), FLAG(config.tree), "split tensor names on '.' into folders",
     "Tensors as .npy files"},
    {"raw", 0, VIEWERS, FLAG(config.style.raw), "show the stored bits of BF16, FP8 and F4", NULL},
    {"align", 0, VIEWERS, "N", set_align, 0, "start each payload at a multiple of N bytes", NULL},

    {"summary", 0, IN(LS), FLAG(summary), "fit the model on one screen", "Listing and comparing"},
    {"stats", 0, IN(LS), FLAG(stats), "add min, max, mean, deviation, NaN and Inf", NULL},
    {"histogram", 0, IN(LS), FLAG(histogram), "draw the distribution of each tensor", NULL},
    {"map", 0, IN(DIFF), FLAG(map), "draw where they differ, layer by layer", NULL},
    {"plot", 0, IN(DIFF), "FILE.svg", set_plot, 0, "write that map as a picture", NULL},
    {"top", 0, IN(DIFF), "N", set_top, 0, "list only the N tensors that changed most", NULL},
    {"atol", 0, IN(DIFF), "X", set_atol, 0, "take values within X of each other for equal", NULL},
    {"rtol", 0, IN(DIFF), "X", set_rtol, 0, "add X times the size of B's value to that", NULL},

    {"foreground", 'f', IN(MOUNT), FLAG(foreground), "do not become a daemon", "The daemon"},
    {"debug", 'd', IN(MOUNT), FLAG(debug), "print every FUSE request; implies -f", NULL},
    {"single-thread", 's', IN(MOUNT), FLAG(single_thread), "serve one request at a time", NULL},

    {"json", 0, IN(COMMIT) | IN(UNMOUNT) | IN(STATUS) | IN(LS) | IN(PACK) | IN(CHECK) | IN(DIFF), FLAG(json),
     "print JSON", "General"},
    {"threads", 0, READERS, "N", set_threads, 0, "compute with at most N threads", NULL},
    {"options", 'o', READERS, "LIST", set_list, 0, "options as name[=value],...; also FUSE's own", NULL},
    {"help", 'h', ANY, FLAG(help), "print this help, or that of a command", NULL},
    {"version", 'V', ANY, FLAG(version), "print the version", NULL},
};

const size_t tm_option_count = G_N_ELEMENTS(tm_options);

static bool set_output(TmOptions *options, const char *value, GError **error)
{
    g_free(options->config.output);
    options->config.output = g_strdup(value);
    return (*value && !tm_is_remote(value)) ||
           tm_fail(error, EINVAL, "--output needs a path on this machine");
}

static bool set_include(TmOptions *options, const char *value, GError **error)
{
    return tm_selection_add(&options->config.selection, TM_INCLUDE, value, error);
}

static bool set_exclude(TmOptions *options, const char *value, GError **error)
{
    return tm_selection_add(&options->config.selection, TM_EXCLUDE, value, error);
}

static bool set_rename(TmOptions *options, const char *value, GError **error)
{
    return tm_selection_add(&options->config.selection, TM_RENAME, value, error);
}

static bool set_unwrap(TmOptions *options, const char *value, GError **error)
{
    g_free(options->config.opening.unwrap);
    options->config.opening.unwrap = g_strdup(value);
    return *value || tm_fail(error, EINVAL, "--unwrap needs a key, auto or none");
}

static bool set_lora(TmOptions *options, const char *value, GError **error)
{
    return tm_computing_add(&options->config.opening.computing, TM_GIVEN_ADAPTER, value, error);
}

static bool set_merge(TmOptions *options, const char *value, GError **error)
{
    return tm_computing_add(&options->config.opening.computing, TM_GIVEN_METHOD, value, error);
}

static bool set_base(TmOptions *options, const char *value, GError **error)
{
    return tm_computing_add(&options->config.opening.computing, TM_GIVEN_BASE, value, error);
}

static bool set_weights(TmOptions *options, const char *value, GError **error)
{
    return tm_computing_add(&options->config.opening.computing, TM_GIVEN_WEIGHTS, value, error);
}

static bool set_density(TmOptions *options, const char *value, GError **error)
{
    return tm_computing_add(&options->config.opening.computing, TM_GIVEN_DENSITY, value, error);
}

static bool add_glob(char ***globs, const char *option, const char *value, GError **error)
{
    g_autoptr(GStrvBuilder) all = g_strv_builder_new();
    if (*globs)
        g_strv_builder_addv(all, (const char **)*globs);
    g_strv_builder_add(all, value);
    g_strfreev(*globs);
    *globs = g_strv_builder_end(all);
    return *value || tm_fail(error, EINVAL, "%s needs a pattern", option);
}

static bool set_metadata(TmOptions *options, const char *value, GError **error)
{
    return add_glob(&options->config.opening.metadata, "--metadata", value, error);
}

static bool set_companion(TmOptions *options, const char *value, GError **error)
{
    value += g_str_has_prefix(value, "./") ? strlen("./") : 0;
    g_autofree char *path = g_strndup(value, strlen(value) - (g_str_has_suffix(value, "/") ? 1U : 0U));
    return add_glob(&options->config.layout.companions, "--companion", path, error);
}

static bool set_cast(TmOptions *options, const char *value, GError **error)
{
    return tm_casts_add(&options->config.casts, value, error);
}

static bool set_align(TmOptions *options, const char *value, GError **error)
{
    guint64 align = 0;
    if (!g_ascii_string_to_unsigned(value, 10, TM_NPY_MIN_ALIGN, TM_NPY_MAX_ALIGN, &align, NULL) ||
        (align & (align - 1)))
        return tm_fail(error, EINVAL, "--align takes a power of two from 64 to 65536, not '%s'", value);
    options->config.style.align = (unsigned)align;
    return true;
}

static bool read_count(const char *option, const char *value, unsigned *count, GError **error)
{
    guint64 number = 0;
    if (!g_ascii_string_to_unsigned(value, 10, 1, INT_MAX, &number, NULL))
        return tm_fail(error, EINVAL, "%s takes a whole number from 1 up, not '%s'", option, value);
    *count = (unsigned)number;
    return true;
}

static bool set_threads(TmOptions *options, const char *value, GError **error)
{
    return read_count("--threads", value, &options->threads, error);
}

static bool set_top(TmOptions *options, const char *value, GError **error)
{
    return read_count("--top", value, &options->top, error);
}

static bool set_plot(TmOptions *options, const char *value, GError **error)
{
    g_free(options->plot);
    options->plot = g_strdup(value);
    return tm_has_extension(value, ".svg") ||
           tm_fail(error, EINVAL, "--plot takes the name of an .svg file, not '%s'", value);
}

static bool read_tolerance(const char *option, const char *value, double *tolerance, GError **error)
{
    char *end = NULL;
    *tolerance = g_ascii_strtod(value, &end);
    return (*value && !*end && *tolerance >= 0 && *tolerance <= G_MAXDOUBLE) ||
           tm_fail(error, EINVAL, "%s takes a number from 0 up, such as 1e-5, not '%s'", option, value);
}

static bool set_atol(TmOptions *options, const char *value, GError **error)
{
    options->tolerance.given = true;
    return read_tolerance("--atol", value, &options->tolerance.absolute, error);
}

static bool set_rtol(TmOptions *options, const char *value, GError **error)
{
    options->tolerance.given = true;
    return read_tolerance("--rtol", value, &options->tolerance.relative, error);
}

static bool set_shard_size(TmOptions *options, const char *value, GError **error)
{
    static const char prefixes[] = "KMGT";
    char *unit = NULL;
    double size = g_ascii_strtod(value, &unit);
    unit += *unit == ' ';
    const char *prefix = *unit ? strchr(prefixes, g_ascii_toupper(*unit)) : NULL;
    bool binary = prefix && g_ascii_tolower(unit[1]) == 'i';
    for (const char *step = prefixes; prefix && step <= prefix; step++)
        size *= binary ? 1024 : 1000;
    unit += (prefix != NULL) + binary;
    if (!(size >= 1 && size < (double)TM_MAX_BYTES) || (*unit && g_ascii_strcasecmp(unit, "B") != 0))
        return tm_fail(error, EINVAL, "--max-shard-size takes a size such as 5GB or 512MiB, not '%s'", value);
    options->config.layout.max_shard_size = (uint64_t)size;
    return true;
}

bool tm_options_apply(TmOptions *options, const TmOption *option, const char *value, GError **error)
{
    if (!(option->commands & 1U << options->command))
        return tm_fail(error, EINVAL, "--%s does not apply to %s", option->name,
                       options->command == TM_MOUNT ? "mounting" : tm_commands[options->command].name);
    if ((value != NULL) != (option->argument != NULL))
        return tm_fail(error, EINVAL, "%s %s", option->name, value ? "takes no value" : "needs a value");
    if (value)
        return option->set(options, value, error);
    *(bool *)((char *)options + option->flag) = true;
    return true;
}

/* What mount(8) and fstab pass on, and that is not for the kernel. We keep no access times. */
static bool is_for_mount_itself(const char *item)
{
    static const char *const ignored[] = {
        "",           "defaults",    "auto",        "noauto",        "nofail",   "_netdev",    "user",
        "users",      "nouser",      "owner",       "group",         "rw",       "dev",        "suid",
        "relatime",   "norelatime",  "strictatime", "nostrictatime", "diratime", "nodiratime", "lazytime",
        "nolazytime", "nosymfollow", "iversion",    "noiversion",    "silent",   "loud",       NULL};
    return g_strv_contains(ignored, item) || g_str_has_prefix(item, "x-") ||
           g_str_has_prefix(item, "user=") || g_str_has_prefix(item, "comment=");
}

bool tm_options_add(TmOptions *options, const char *item, GError **error)
{
    const char *equals = strchr(item, '=');
    g_autofree char *name = g_strdelimit(g_strndup(item, strcspn(item, "=")), "_", '-');
    for (const TmOption *option = tm_options; option < tm_options + tm_option_count; option++)
        if (strcmp(name, option->name) == 0 && option->set != set_list)
            return tm_options_apply(options, option, equals ? equals + 1 : NULL, error);
    if (options->command != TM_MOUNT)
        return tm_fail(error, EINVAL, "unknown option '%s'", item);
    if (strcmp(item, "remount") == 0)
        options->remount = true;
    else if (!is_for_mount_itself(item))
        g_ptr_array_add(options->fuse_options, g_strdup(item));
    return true;
}

/* As in libfuse, a backslash makes the next character part of the value. */
static bool set_list(TmOptions *options, const char *value, GError **error)
{
    g_autoptr(GString) item = g_string_new(NULL);
    for (;; value++) {
        if (*value && *value != ',') {
            value += *value == '\\' && value[1];
            g_string_append_c(item, *value);
            continue;
        }
        if (!tm_options_add(options, item->str, error))
            return false;
        if (!*value)
            return true;
        g_string_truncate(item, 0);
    }
}

/* Of the argument that is a folder of this machine, or -1. */
static int place_among(const TmOptions *options)
{
    TmCommand command = options->command;
    bool last = command == TM_MOUNT || command == TM_COMMIT || command == TM_UNMOUNT || command == TM_STATUS;
    return last ? options->count - 1 : command == TM_EXTRACT ? 1 : -1;
}

/* A command of one source takes as many as the merge wants, or else all that it has no other use for. */
static bool gather_merged(TmOptions *options, GError **error)
{
    TmComputing *computing = options->config.opening.computing;
    TmCommand command = options->command;
    bool single = command >= TM_LS && command <= TM_DIFF && command != TM_PACK;
    int count = options->count - (single ? tm_commands[command].least - 1 : command == TM_MOUNT);
    /* Not every input of pack is a checkpoint. */
    if (computing->method && (single || command == TM_PACK) && tm_computing_sources(computing))
        count = MIN(count, (int)tm_computing_sources(computing));
    for (int i = 1; computing->method && single && i < count; i++, options->count--) {
        g_ptr_array_add(computing->more, options->arguments[1]);
        memmove(options->arguments + 1, options->arguments + 2,
                (size_t)(options->count - 1) * sizeof(char *));
    }
    return tm_computing_check(computing, (guint)MAX(count, 0), error);
}

bool tm_options_check(TmOptions *options, GError **error)
{
    const TmConfig *config = &options->config;
    TmCommand command = options->command;
    if (config->opening.computing && !gather_merged(options, error))
        return false;
    if (command == TM_EDIT && !config->output)
        return tm_fail(error, EINVAL, "an edit needs an output, which may be the source itself");
    if (options->count < tm_commands[command].least || options->count > tm_commands[command].most ||
        (command == TM_MOUNT && options->count == 1 && !config->output) ||
        (command == TM_PACK && !config->output))
        return tm_fail(error, EINVAL, "usage: tensormount %s%s%s", tm_commands[command].name,
                       command == TM_MOUNT ? "" : " ", tm_commands[command].usage);
    if (place_among(options) >= 0 && tm_is_remote(options->arguments[place_among(options)]))
        return tm_fail(error, EINVAL, "only a source can be a URL, and it comes first");
    if (options->summary && (options->stats || options->histogram))
        return tm_fail(error, EINVAL,
                       "--summary reads no values, so it takes neither --stats nor --histogram");
    if (options->map && (options->json || options->top))
        return tm_fail(error, EINVAL, "--map takes neither --json nor --top");
    if (command == TM_MOUNT && !config->output && config->force)
        return tm_fail(error, EINVAL, "--force needs --output");
    if (config->output && !options->remount &&
        g_ptr_array_find_with_equal_func(options->fuse_options, "ro", g_str_equal, NULL))
        return tm_fail(error, EINVAL, "-o ro contradicts --output");
    if (command == TM_PACK && config->layout.companions &&
        !tm_output_means_folder(config->output, config->layout))
        return tm_fail(error, EINVAL, "--companion needs a model folder; end the output with /");
    if (command == TM_PACK && !config->replace && tm_casts_keep(config->casts, false))
        return tm_fail(error, EINVAL, "--cast keep does not apply to pack without --replace");
    return true;
}

void tm_options_clear(TmOptions *options)
{
    g_strfreev(options->arguments);
    g_free(options->plot);
    g_clear_pointer(&options->config.casts, tm_casts_free);
    g_clear_pointer(&options->config.selection, tm_selection_free);
    g_strfreev(options->config.opening.metadata);
    g_free(options->config.opening.unwrap);
    g_clear_pointer(&options->config.opening.computing, tm_computing_free);
    g_strfreev(options->config.layout.companions);
    g_strfreev(options->config.sources);
    g_free(options->config.output);
    g_clear_pointer(&options->fuse_options, g_ptr_array_unref);
}
