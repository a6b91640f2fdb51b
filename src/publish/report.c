#include "publish/report.h"

#include "format/text.h"
#include "output/folder/companions.h"
#include "output/notes.h"

TmReport tm_report_new(void)
{
    return (TmReport){g_string_new(NULL), g_string_new(NULL), g_string_new(NULL), cJSON_CreateObject()};
}

void tm_report_clear(TmReport *report)
{
    if (report->summary) {
        g_string_free(report->summary, TRUE);
        g_string_free(report->warnings, TRUE);
        g_string_free(report->left_out, TRUE);
        cJSON_Delete(report->facts);
    }
    *report = (TmReport){0};
}

TmReport tm_report_begin(const char *verb, const char *output, const TmPlan *plan)
{
    TmReport report = tm_report_new();
    tm_append_line(report.summary, "%s %s: %u tensor%s", verb, output, plan->items->len,
                   tm_plural(plan->items->len));
    cJSON_AddItemToObject(report.facts, "output", tm_json_valid(output));
    cJSON_AddNumberToObject(report.facts, "tensors", plan->items->len);
    cJSON_AddItemToObject(report.facts, "left_out", tm_left_out_json(plan));
    return report;
}

void tm_report_changes(TmReport *report, const TmChanges *changes, bool written)
{
    static const char *const keys[] = {"added", "replaced", "renamed", "removed", "retyped"};
    cJSON_AddBoolToObject(report->facts, "written", written);
    cJSON *counts = cJSON_AddObjectToObject(report->facts, "changes");
    for (TmChangeKind kind = TM_ADDED; kind < TM_CHANGE_KINDS; kind++) {
        tm_changes_line(changes, kind, report->summary);
        if (kind < G_N_ELEMENTS(keys))
            cJSON_AddNumberToObject(counts, keys[kind], changes->counts[kind]);
    }
    cJSON_AddNumberToObject(counts, "companions",
                            changes->counts[TM_FILE_WRITTEN] + changes->counts[TM_FILE_REMOVED]);
    cJSON_AddBoolToObject(counts, "metadata", changes->metadata);
    if (changes->metadata)
        tm_append_line(report->summary, "  metadata changed");
}

void tm_report_files(TmReport *report, const GArray *files)
{
    cJSON *list = cJSON_AddArrayToObject(report->facts, "files");
    for (guint i = 0; i < files->len; i++) {
        const TmListed *file = &g_array_index(files, TmListed, i);
        tm_append_line(report->summary, "%15" G_GUINT64_FORMAT "  %s", file->size, file->path);
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddItemToObject(entry, "path", tm_json_valid(file->path));
        cJSON_AddItemToObject(entry, "bytes", tm_json_count(file->size));
        cJSON_AddItemToArray(list, entry);
    }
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

cJSON *tm_left_out_json(const TmPlan *plan)
{
    cJSON *list = cJSON_CreateArray();
    for (guint i = 0; plan && i < plan->left_out->len; i++) {
        const TmLeftOut *entry = &g_array_index(plan->left_out, TmLeftOut, i);
        cJSON *file = cJSON_CreateObject();
        cJSON_AddItemToObject(file, "path", tm_json_valid(entry->path));
        cJSON_AddItemToObject(file, "reason", tm_json_valid(entry->reason));
        cJSON_AddItemToArray(list, file);
    }
    return list;
}

static void add_lines(cJSON *object, const char *key, const GString *text)
{
    cJSON *list = cJSON_AddArrayToObject(object, key);
    g_auto(GStrv) lines = g_strsplit(text ? text->str : "", "\n", 0);
    for (char **line = lines; *line && **line; line++)
        cJSON_AddItemToArray(list, cJSON_CreateString(*line));
}

cJSON *tm_report_json(const TmReport *report)
{
    cJSON *json = report->facts ? cJSON_Duplicate(report->facts, true) : cJSON_CreateObject();
    if (!cJSON_HasObjectItem(json, "written"))
        cJSON_AddFalseToObject(json, "written");
    cJSON_AddBoolToObject(json, "ok", !report->left_out || report->left_out->len == 0);
    cJSON_AddStringToObject(json, "summary", report->summary ? report->summary->str : "");
    add_lines(json, "warnings", report->warnings);
    add_lines(json, "problems", report->left_out);
    return json;
}
