/* What commands print, and how they are interrupted. main checks stdout for errors at the end. */
#pragma once

#include "format/cjson.h"
#include "io/progress.h"
#include "io/say.h"

/* Prints one line on stdout with its control characters escaped. */
void tm_print(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Prints text that is known to be safe. */
void tm_print_raw(const char *text);

/* Prints a value on stdout without a newline, escaping what could drive a terminal, and frees it. */
void tm_print_json(cJSON *value);

/* "1.5 MB" */
char *tm_size_text(uint64_t bytes);

/* Shows progress on stderr if that is a terminal and the work takes long. It stops the work after
 * a signal that tm_catch_interrupts caught. */
TmProgress tm_meter(const char *verb, uint64_t total);

/* Takes the meter off the screen. */
void tm_meter_hide(void);

/* From now on SIGINT, SIGTERM and SIGHUP only stop work that has a meter, so it can clean up. */
bool tm_catch_interrupts(GError **error);

/* Ends the process by the signal that was caught, if one was. */
void tm_die_if_interrupted(void);
