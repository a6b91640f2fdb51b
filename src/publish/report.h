/* The result of a publish, for the user. */
#pragma once

#include "format/cjson.h"
#include "output/output.h"
#include "publish/changes.h"

/* What changed since the last report, as lines that are safe to print. */
typedef struct {
    GString *summary;
    GString *warnings;
    GString *left_out; /* empty unless the output is not whole */
    cJSON *facts;      /* the same for programs */
} TmReport;

TmReport tm_report_new(void);

void tm_report_clear(TmReport *report);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmReport, tm_report_clear)

/* Begins the summary: "VERB OUTPUT: N tensors". */
TmReport tm_report_begin(const char *verb, const char *output, const TmPlan *plan);

/* Adds a line for each kind of change. `written` says whether the output was. */
void tm_report_changes(TmReport *report, const TmChanges *changes, bool written);

/* Adds the files (of TmListed) that a rehearsal would write. */
void tm_report_files(TmReport *report, const GArray *files);

/* Adds notes on the `items` (of TmItem *) that were written, and then those of their `layout`. */
void tm_report_notes(TmReport *report, const TmPlan *plan, const GPtrArray *items, const GPtrArray *layout);

/* Adds what keeps the output from being a whole model. */
void tm_report_faults(TmReport *report, const TmOutput *output, const TmPlan *plan);

/* All of it, as `--json` prints it. docs/commands.md lists the fields. It may never have been begun. */
cJSON *tm_report_json(const TmReport *report);

/* What a plan, which may be NULL, leaves out. */
cJSON *tm_left_out_json(const TmPlan *plan);
