/* The result of a publish, for the user. */
#pragma once

#include <glib.h>

/* What changed since the last report, as lines that are safe to print. */
typedef struct {
    GString *summary;
    GString *warnings;
    GString *left_out; /* empty unless the output is not whole */
} TmReport;

TmReport tm_report_new(void);

void tm_report_clear(TmReport *report);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmReport, tm_report_clear)
