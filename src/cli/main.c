#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "fuse/daemon.h"
#include "io/say.h"
#include "io/workers.h"

#include <locale.h>
#include <sys/resource.h>

/* numpy.load refuses a longer header unless told otherwise. */
enum { MAX_PLAIN_ALIGN = 8192 };

static TmRun *const runners[TM_COMMAND_COUNT] = {
    [TM_MOUNT] = tm_run_mount,     [TM_COMMIT] = tm_run_commit, [TM_UNMOUNT] = tm_run_unmount,
    [TM_STATUS] = tm_run_status,   [TM_LS] = tm_run_ls,         [TM_CAT] = tm_run_cat,
    [TM_EXTRACT] = tm_run_extract, [TM_PACK] = tm_run_pack,     [TM_CHECK] = tm_run_check,
    [TM_DIFF] = tm_run_diff,
};

/* Each shard keeps a descriptor if it can. If not, it is opened for each read. */
static void raise_file_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static int run(TmOptions *options, TmConsole *console, GError **error)
{
    if (options->help) {
        g_autofree char *help = tm_options_help(options->command);
        tm_print_raw(console, help);
        return TM_EXIT_OK;
    }
    if (options->version) {
        tm_print(console, "tensormount %s (libfuse %s)", TM_VERSION, tm_fuse_version());
        return TM_EXIT_OK;
    }
    unsigned align = options->config.style.align;
    if (align > MAX_PLAIN_ALIGN)
        tm_say("warning: with --align %u, numpy.load needs max_header_size=%u", align, align);
    raise_file_limit();
    tm_limit_threads(options->threads);
    return runners[options->command](options, console, error);
}

int main(int argc, char **argv)
{
    /* For globs over non-ASCII names. Numbers and messages stay those of the C locale. */
    (void)setlocale(LC_CTYPE, "C.UTF-8");
    g_auto(TmOptions) options = {0};
    g_autoptr(GError) error = NULL;
    if (!tm_options_parse(&options, argc, argv, &error)) {
        tm_say("%s (see tensormount --help)", error->message);
        return TM_EXIT_USAGE;
    }
    TmConsole terminal = tm_terminal();
    int status = run(&options, &terminal, &error);
    tm_meter_hide();
    if ((fflush(stdout) != 0 || ferror(stdout)) && !error)
        tm_set_errno(&error, "cannot write to stdout");
    tm_die_if_interrupted();
    if (!error)
        return status;
    tm_say("%s", error->message);
    return options.command == TM_DIFF ? TM_EXIT_USAGE : TM_EXIT_FAILED;
}
