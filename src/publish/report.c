#include "publish/report.h"

#include "format/text.h"
#include "output/folder/companions.h"
#include "output/notes.h"

TmReport tm_report_new(void)
{
    return (TmReport){g_string_new(NULL), g_string_new(NULL), g_string_new(NULL)};
}

void tm_report_clear(TmReport *report)
{
    if (report->summary) {
        g_string_free(report->summary, TRUE);
        g_string_free(report->warnings, TRUE);
        g_string_free(report->left_out, TRUE);
    }
    *report = (TmReport){0};
}

TmReport tm_report_begin(const char *verb, const char *output, const TmPlan *plan)
{
    TmReport report = tm_report_new();
    tm_append_line(report.summary, "%s %s: %u tensor%s", verb, output, plan->items->len,
                   tm_plural(plan->items->len));
    return report;
}

void tm_report_notes(TmReport *report, const TmPlan *plan, const GPtrArray *items, const GPtrArray *layout)
{
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    tm_notes_on_items(items, plan, notes);
    for (guint i = 0; i < notes->len; i++)
        tm_append_line(report->summary, "  %s", (char *)notes->pdata[i]);
    for (guint i = 0; i < layout->len; i++)
        tm_append_line(report->summary, "  %s", (char *)layout->pdata[i]);
}

void tm_report_faults(TmReport *report, const TmOutput *output, const TmPlan *plan)
{
    for (guint i = 0; i < plan->left_out->len; i++) {
        const TmLeftOut *entry = &g_array_index(plan->left_out, TmLeftOut, i);
        tm_append_line(report->left_out, "left out %s: %s", entry->path, entry->reason);
    }
    tm_companions_missing(output->layout, plan, report->left_out);
    g_auto(TmMessages) misfits = tm_messages_new();
    tm_output_misfits(output, plan, misfits);
    tm_messages_tell(misfits, report->left_out, report->warnings);
}
