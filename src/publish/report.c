#include "publish/report.h"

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
