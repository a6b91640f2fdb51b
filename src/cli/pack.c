/* tensormount pack */
#include "publish/pack.h"

#include "cli/commands.h"
#include "cli/source.h"
#include "cli/terminal.h"
#include "publish/migrate/exchange.h"

static void say(const char *message)
{
    tm_say("%s", message);
}

int tm_run_pack(TmOptions *options, GError **error)
{
    const TmConfig *config = &options->config;
    tm_wait_for_writer(config->output);
    for (char **input = options->arguments; *input; input++)
        tm_wait_for_writer(*input);
    g_auto(TmPack) pack = {.config = config};
    bool ok = (options->dry_run || tm_recover(config->output, error)) &&
              tm_pack_gather(&pack, options->arguments, error);
    if (pack.source)
        tm_say_warnings(pack.source);
    if (!ok || (!options->dry_run && !tm_catch_interrupts(error)))
        return TM_EXIT_FAILED;

    TmLog *log = tm_log_new(say);
    TmProgress progress = tm_meter(options->dry_run ? "reading" : "packing", 0);
    g_autoptr(GString) listing = options->dry_run ? g_string_new(NULL) : NULL;
    g_auto(TmReport) report = {0};
    ok = tm_pack_write(&pack, log, &progress, listing, &report, error);
    tm_log_free(log);
    if (!ok)
        return TM_EXIT_FAILED;
    tm_print_raw(report.summary->str);
    tm_say_lines(report.warnings->str);
    tm_say_lines(report.left_out->str);
    if (listing)
        tm_print_raw(listing->str);
    return report.left_out->len ? TM_EXIT_LEFT_OUT : TM_EXIT_OK;
}
