#include "publish/report.h"

void tm_report_clear(TmReport *report)
{
    if (report->summary) {
        g_string_free(report->summary, TRUE);
        g_string_free(report->left_out, TRUE);
    }
    *report = (TmReport){0};
}
