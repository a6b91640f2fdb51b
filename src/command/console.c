#include "command/console.h"

#include "format/text.h"
#include "io/patience.h"

void tm_print_raw(TmConsole *console, const char *text)
{
    console->print(console, text);
}

void tm_print(TmConsole *console, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *line = tm_printable_vformat(format, args);
    va_end(args);
    tm_print_raw(console, line);
    tm_print_raw(console, "\n");
}

void tm_print_json(TmConsole *console, cJSON *value)
{
    g_autofree char *text = cJSON_PrintUnformatted(value);
    cJSON_Delete(value);
    g_autoptr(GString) safe = g_string_new(NULL);
    for (const char *at = text; at && *at; at = g_utf8_next_char(at)) {
        gunichar c = g_utf8_get_char(at);
        if (tm_drives_terminal(c))
            g_string_append_printf(safe, "\\u%04x", c);
        else
            g_string_append_unichar(safe, c);
    }
    tm_print_raw(console, safe->str);
}

char *tm_size_text(uint64_t bytes)
{
    /* GLib joins number and unit with a no-break space, which awk and printf miscount. */
    g_autofree char *size = g_format_size(bytes);
    return g_utf8_normalize(size, -1, G_NORMALIZE_ALL);
}

void tm_tell(TmConsole *console, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *message = tm_printable_vformat(format, args);
    va_end(args);
    console->say(console, message);
}

void tm_tell_logged(const char *message, void *console)
{
    tm_tell(console, "%s", message);
}

static bool is_patient(void *console)
{
    return ((TmConsole *)console)->show(&(TmProgress){.data = console});
}

TmProgress tm_meter(TmConsole *console, const char *verb, uint64_t total)
{
    tm_patience_set((TmPatience){is_patient, console});
    console->verb = verb;
    console->began = g_get_monotonic_time();
    return (TmProgress){.report = console->show, .data = console, .total = total};
}

char *tm_meter_text(const TmProgress *progress)
{
    const TmConsole *console = progress->data;
    if (!progress->total)
        return g_strdup(console->verb);
    g_autofree char *done = tm_size_text(progress->done);
    g_autofree char *total = tm_size_text(progress->total);
    return g_strdup_printf("%s %3.0f%%  %s of %s", console->verb,
                           100.0 * (double)progress->done / (double)progress->total, done, total);
}

static void tell_each(TmConsole *console, const cJSON *report, const char *key)
{
    const cJSON *line = NULL;
    cJSON_ArrayForEach (line, cJSON_GetObjectItem(report, key))
        tm_tell(console, "%s", cJSON_GetStringValue(line));
}

void tm_give_report(TmConsole *console, const cJSON *report, bool json)
{
    if (json)
        tm_print_json(console, cJSON_Duplicate(report, true));
    tm_print_raw(console, json ? "\n" : cJSON_GetStringValue(cJSON_GetObjectItem(report, "summary")));
    tell_each(console, report, "warnings");
    if (!json)
        tell_each(console, report, "problems");
}
