/* tensormount pack */
#include "publish/pack.h"

#include "command/commands.h"
#include "command/source.h"
#include "publish/migrate/exchange.h"

int tm_run_pack(TmOptions *options, TmConsole *console, GError **error)
{
    const TmConfig *config = &options->config;
    bool ok = tm_wait_for_writer(console, config->output, error);
    for (char **input = options->arguments; ok && *input; input++)
        ok = tm_wait_for_writer(console, *input, error);
    g_auto(TmPack) pack = {.config = config};
    ok = ok && (options->dry_run || tm_recover(config->output, error)) &&
         tm_pack_gather(&pack, options->arguments, error);
    if (pack.source)
        tm_say_warnings(console, pack.source);
    if (!ok || (!options->dry_run && console->protect && !console->protect(error)))
        return TM_EXIT_FAILED;

    TmLog *log = tm_log_new(tm_tell_logged, console);
    TmProgress progress = tm_meter(console, options->dry_run ? "reading" : "packing", 0);
    g_auto(TmReport) report = {0};
    ok = tm_pack_write(&pack, log, &progress, options->dry_run, &report, error);
    tm_log_free(log);
    if (!ok)
        return TM_EXIT_FAILED;
    g_autoptr(cJSON) json = tm_report_json(&report);
    tm_give_report(console, json, options->json);
    return report.left_out->len ? TM_EXIT_LEFT_OUT : TM_EXIT_OK;
}
