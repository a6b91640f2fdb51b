/* Messages for the user: on stderr or, in a daemon, to syslog. Control characters are escaped. */
#pragma once

#include <glib.h>

void tm_say(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Says each line of a text, which may be NULL. */
void tm_say_lines(const char *text);

/* From now on. Call it before any thread starts. */
void tm_say_to_syslog(void);
