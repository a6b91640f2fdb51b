#include "stage/record.h"

#include <inttypes.h>

GString *tm_record(GString *out, const char *word, char *const *texts)
{
    g_string_append(out, word);
    for (; texts && *texts; texts++)
        tm_line_text(out, *texts);
    return tm_line_end(out);
}

GString *tm_record_base(GString *out, const TmBase *base, char *const *pins)
{
    tm_line_numbers(g_string_append(out, TM_WORK_MAGIC), &(uint64_t){TM_WORK_VERSION}, 1);
    tm_line_numbers(g_string_append(tm_line_end(out), "base"), base->fields, TM_BASE_FIELDS);
    tm_line_end(out);
    return pins && *pins ? tm_record(out, "pins", pins) : out;
}

GString *tm_record_blob(GString *out, const TmBlob *blob)
{
    if (!blob || (blob->state != TM_BLOB_DAMAGED && blob->state < TM_BLOB_WHOLE))
        return out;
    tm_line_text(g_string_append(out, "blob"), tm_blob_file_name(blob));
    tm_line_numbers(out, (uint64_t[]){blob->size, blob->sum}, 2);
    const char *sound = blob->state == TM_BLOB_DURABLE ? "durable" : "whole";
    tm_line_text(out, blob->state == TM_BLOB_DAMAGED ? "damaged" : sound);
    return tm_line_end(out);
}

GString *tm_record_publish(GString *out, uint64_t stamp, bool synced)
{
    tm_line_numbers(g_string_append(out, "publish"), &stamp, 1);
    tm_line_text(out, synced ? "-" : ":");
    return tm_line_end(out);
}

static bool survey_line(GStrv fields, void *data, GError **error)
{
    TmSurvey *survey = data;
    uint64_t number = 0;
    if (++survey->lines == 1) {
        if (!g_str_equal(fields[0], TM_WORK_MAGIC) || !fields[1] ||
            !tm_line_read_numbers(fields + 1, &number, 1))
            return tm_fail(error, EINVAL, "its journal is not one of ours");
        return number == TM_WORK_VERSION ||
               tm_fail(error, EINVAL,
                       "its work folder has version %" PRIu64 ", which needs a newer tensormount", number);
    }
    if (survey->lines == 2)
        return (tm_line_is(fields, "base", TM_BASE_FIELDS) &&
                tm_line_read_numbers(fields + 1, survey->base.fields, TM_BASE_FIELDS) &&
                survey->base.kind <= TM_BASE_OUTPUT) ||
               tm_fail(error, EINVAL, "its journal has no base");
    if (tm_line_is(fields, "publish", 2) && tm_line_read_numbers(fields + 1, &number, 1)) {
        survey->has_changes = true;
        survey->published |= number == survey->stamp;
        survey->unsynced = fields[2][0] == ':';
        survey->concluded = survey->unsynced && number == survey->stamp;
    } else if (g_str_equal(fields[0], "manifest")) {
        g_strfreev(survey->manifest);
        survey->manifest = g_strdupv(fields + 1);
    } else if (g_str_equal(fields[0], "pins")) {
        g_strfreev(survey->pins);
        survey->pins = g_strdupv(fields + 1);
    } else if (g_str_equal(fields[0], "installed")) {
        survey->published = true;
    } else if (!g_str_equal(fields[0], "blob")) {
        survey->has_changes = true;
        survey->cleared |= g_str_equal(fields[0], "clear");
        survey->concluded = survey->unsynced = false;
    }
    return true;
}

void tm_survey_clear(TmSurvey *survey)
{
    g_strfreev(survey->pins);
    g_strfreev(survey->manifest);
    *survey = (TmSurvey){.stamp = survey->stamp};
}

bool tm_survey(TmJournal *journal, TmSurvey *survey, GError **error)
{
    tm_survey_clear(survey);
    return tm_journal_read(journal, survey_line, survey, &survey->damaged, error) &&
           (survey->lines >= 2 || tm_fail(error, EINVAL, "its journal is damaged at the start"));
}
