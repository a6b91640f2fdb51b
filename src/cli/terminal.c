#include "cli/terminal.h"

#include "format/text.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { FIRST_SHOW_US = 300 * 1000, REFRESH_US = 100 * 1000 };

static volatile sig_atomic_t caught;
static int64_t next_show;
static bool showing;

void tm_meter_hide(void)
{
    if (showing)
        (void)fputs("\r\033[K", stderr);
    showing = false;
}

void tm_print_raw(const char *text)
{
    tm_meter_hide();
    (void)fputs(text, stdout);
}

void tm_print(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *line = tm_printable_vformat(format, args);
    va_end(args);
    tm_print_raw(line);
    tm_print_raw("\n");
}

void tm_print_json(cJSON *value)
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
    tm_print_raw(safe->str);
}

char *tm_size_text(uint64_t bytes)
{
    /* GLib joins number and unit with a no-break space, which awk and printf miscount. */
    g_autofree char *size = g_format_size(bytes);
    return g_utf8_normalize(size, -1, G_NORMALIZE_ALL);
}

static bool show(const TmProgress *progress)
{
    int64_t now = g_get_monotonic_time();
    if (now >= next_show && progress->total) {
        next_show = now + REFRESH_US;
        g_autofree char *done = tm_size_text(progress->done);
        g_autofree char *total = tm_size_text(progress->total);
        (void)fprintf(stderr, "\r%s %3.0f%%  %s of %s\033[K", (const char *)progress->data,
                      100.0 * (double)progress->done / (double)progress->total, done, total);
        showing = true;
    }
    return !caught;
}

TmProgress tm_meter(const char *verb, uint64_t total)
{
    next_show = isatty(STDERR_FILENO) ? g_get_monotonic_time() + FIRST_SHOW_US : INT64_MAX;
    return (TmProgress){.report = show, .data = (void *)verb, .total = total};
}

static void note_signal(int number)
{
    caught = number;
}

bool tm_catch_interrupts(GError **error)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    const struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++) {
        struct sigaction before;
        if (sigaction(signals[i], NULL, &before) != 0 ||
            (before.sa_handler != SIG_IGN && sigaction(signals[i], &action, NULL) != 0))
            return tm_fail_errno(error, "cannot set up signals");
    }
    /* A limit on file size is then an error like a full disk. */
    return signal(SIGXFSZ, SIG_IGN) != SIG_ERR || tm_fail_errno(error, "cannot set up signals");
}

void tm_die_if_interrupted(void)
{
    if (caught && signal(caught, SIG_DFL) != SIG_ERR)
        (void)raise(caught);
}
