#include "io/say.h"

#include "format/text.h"

#include <stdio.h>
#include <syslog.h>

#define PROGRAM "tensormount"

static bool use_syslog;

void tm_say(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *message = tm_printable_vformat(format, args);
    va_end(args);
    if (use_syslog)
        syslog(LOG_WARNING, "%s", message);
    else
        (void)fprintf(stderr, PROGRAM ": %s\n", message);
}

void tm_say_lines(const char *text)
{
    g_auto(GStrv) lines = g_strsplit(text ? text : "", "\n", 0);
    for (char **line = lines; *line && **line; line++)
        tm_say("%s", *line);
}

void tm_say_to_syslog(void)
{
    openlog(PROGRAM, LOG_PID, LOG_DAEMON);
    use_syslog = true;
}
