/* The result of a publish, for the user. */
#pragma once

#include "output/output.h"

/* What changed since the last report, as lines that are safe to print. */
typedef struct {
    GString *summary;
    GString *warnings;
    GString *left_out; /* empty unless the output is not whole */
} TmReport;

TmReport tm_report_new(void);

void tm_report_clear(TmReport *report);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmReport, tm_report_clear)

/* Begins the summary: "VERB OUTPUT: N tensors". */
TmReport tm_report_begin(const char *verb, const char *output, const TmPlan *plan);

/* Adds notes on the `items` (of TmItem *) that were written, and then those of their `layout`. */
void tm_report_notes(TmReport *report, const TmPlan *plan, const GPtrArray *items, const GPtrArray *layout);

/* Adds what keeps the output from being a whole model. */
void tm_report_faults(TmReport *report, const TmOutput *output, const TmPlan *plan);
