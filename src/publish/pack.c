#include "publish/pack.h"

#include "publish/admit.h"
#include "publish/changes.h"
#include "publish/transaction.h"

static void summarise(const TmPack *pack, const TmOutput *output, const GArray *listing, TmReport *report)
{
    const TmPlan *plan = pack->plan;
    *report = tm_report_begin(listing ? "would pack" : "packed", pack->config->output, plan);
    g_auto(TmChanges) changes = {0};
    if (pack->given->items->len)
        tm_changes_find(pack->given, plan, false, &changes);
    tm_report_changes(report, &changes, !listing);
    g_autoptr(GPtrArray) all = g_ptr_array_sized_new(plan->items->len);
    for (guint i = 0; i < plan->items->len; i++)
        g_ptr_array_add(all, &g_array_index(plan->items, TmItem, i));
    tm_report_notes(report, plan, all, plan->notes);
    tm_report_faults(report, output, plan);
    if (listing)
        tm_report_files(report, listing);
}

bool tm_pack_write(TmPack *pack, TmLog *log, TmProgress *progress, bool rehearsal, TmReport *report,
                   GError **error)
{
    const TmConfig *config = pack->config;
    g_autoptr(GArray) listing = rehearsal ? g_array_new(FALSE, FALSE, sizeof(TmListed)) : NULL;
    g_autoptr(TmOutput) output =
        (listing ? tm_output_look : tm_output_open)(config->output, config->layout, config->force, error);
    if (output && !listing && tm_stage_exists(&output->work))
        return tm_fail(error, EBUSY, "a mount left unpublished work for %s; mount it again, or remove %s",
                       output->path, output->work.path);
    if (!output || !tm_admit(output, config, pack->source, false, error) ||
        !tm_take_output(output, config, pack->source, false, log, error))
        return false;
    tm_plan_add_companions(pack->plan, output->layout->companions);
    TmTransaction transaction = {config, output, pack->plan, .progress = progress};
    if (!(listing ? tm_rehearse(&transaction, listing, error) : tm_transact(&transaction, error)))
        return tm_fail_prefix(error, "%s: ", output->path);
    summarise(pack, output, listing, report);
    return true;
}
