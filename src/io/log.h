/* A mount's log, which remembers its last messages for `status`. For any thread. */
#pragma once

#include "format/error.h"

typedef struct TmLog TmLog;

typedef void TmLogSink(const char *message, void *data);

/* `sink` gets each message that is not the same as the last. It may be NULL. */
TmLog *tm_log_new(TmLogSink *sink, void *data);
void tm_log_free(TmLog *log);

void tm_log(TmLog *log, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Logs the error under the path (or NULL), and returns the errno for a file operation. */
int tm_log_failure(TmLog *log, const char *path, const GError *error);

/* The cause that was last given to that, once; or NULL. */
char *tm_log_take_cause(TmLog *log);

/* A copy of what it remembers, the oldest first. */
GStrv tm_log_recent(TmLog *log);
