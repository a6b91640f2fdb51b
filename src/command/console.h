/* Where a command's result, messages and progress go: to the terminal, or to the caller of the library. */
#pragma once

#include "format/cjson.h"
#include "io/progress.h"

typedef struct TmConsole TmConsole;

struct TmConsole {
    /* Both get text that is safe to print. */
    void (*print)(TmConsole *console, const char *text);
    void (*say)(TmConsole *console, const char *message);

    /* Gets progress whose `data` is the console, on any thread but on one at a time. */
    bool (*show)(const TmProgress *progress);

    /* Called before work that must clean up if it is stopped. May be NULL. */
    bool (*protect)(GError **error);

    /* Of where the result goes. 0 for no limit. */
    int columns;
    int lines;
    bool colour;

    const char *verb; /* of the work under way */
    int64_t began;
};

/* Prints one line of the result with its control characters escaped. */
void tm_print(TmConsole *console, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Prints text that is known to be safe. */
void tm_print_raw(TmConsole *console, const char *text);

/* Prints a value without a newline, escaping what could drive a terminal, and frees it. */
void tm_print_json(TmConsole *console, cJSON *value);

/* Gives the user a message beside the result. */
void tm_tell(TmConsole *console, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* As tm_tell, for the sink of a TmLog. */
void tm_tell_logged(const char *message, void *console);

/* Prints what tm_report_json has made, as it is or for people. */
void tm_give_report(TmConsole *console, const cJSON *report, bool json);

/* Begins work that may take long, and that the user may stop. The console also becomes the thread's patience,
 * for which `show` gets progress with no `report`. */
TmProgress tm_meter(TmConsole *console, const char *verb, uint64_t total);

/* "packing  40%  2.0 GB of 5.0 GB", for such a meter. */
char *tm_meter_text(const TmProgress *progress);

/* "1.5 MB" */
char *tm_size_text(uint64_t bytes);
