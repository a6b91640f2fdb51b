#include "cli/terminal.h"

#include "io/say.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { FIRST_SHOW_US = 300 * 1000, REFRESH_US = 100 * 1000 };

static atomic_int caught;
static int64_t next_show;
static bool showing;

void tm_meter_hide(void)
{
    if (showing)
        (void)fputs("\r\033[K", stderr);
    showing = false;
}

static void print(G_GNUC_UNUSED TmConsole *console, const char *text)
{
    tm_meter_hide();
    (void)fputs(text, stdout);
}

/* Where both streams go to one place, they keep their order. */
static void say(G_GNUC_UNUSED TmConsole *console, const char *message)
{
    tm_meter_hide();
    (void)fflush(stdout);
    tm_say("%s", message);
}

static bool show(const TmProgress *progress)
{
    const TmConsole *console = progress->data;
    int64_t now = g_get_monotonic_time();
    if (progress->total && now >= MAX(next_show, console->began + FIRST_SHOW_US)) {
        next_show = now + REFRESH_US;
        g_autofree char *text = tm_meter_text(progress);
        (void)fprintf(stderr, "\r%s\033[K", text);
        showing = true;
    }
    return !caught;
}

static void note_signal(int number)
{
    caught = number;
}

/* From now on these signals only stop work that has a meter. */
static bool catch_interrupts(GError **error)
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

static int extent(const char *variable, int own)
{
    gint64 asked = 0;
    const char *text = g_getenv(variable);
    return text && g_ascii_string_to_signed(text, 10, 1, G_MAXINT16, &asked, NULL) ? (int)asked : own;
}

TmConsole tm_terminal(void)
{
    next_show = isatty(STDERR_FILENO) ? 0 : INT64_MAX;
    struct winsize window = {0};
    bool terminal = ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0;
    const char *no_colour = g_getenv("NO_COLOR");
    return (TmConsole){print,
                       say,
                       show,
                       catch_interrupts,
                       extent("COLUMNS", window.ws_col),
                       extent("LINES", window.ws_row),
                       .colour = terminal && !(no_colour && *no_colour) &&
                                 g_strcmp0(g_getenv("TERM"), "dumb") != 0};
}

void tm_die_if_interrupted(void)
{
    if (caught && signal(caught, SIG_DFL) != SIG_ERR)
        (void)raise(caught);
}
