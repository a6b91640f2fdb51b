#include "io/log.h"

#include "io/lock.h"

enum { KEPT_MESSAGES = 100 };

struct TmLog {
    pthread_mutex_t lock;
    TmLogSink *sink;
    void *data;
    GQueue messages;
    char *cause;
};

TmLog *tm_log_new(TmLogSink *sink, void *data)
{
    TmLog *log = g_new(TmLog, 1);
    *log = (TmLog){.lock = PTHREAD_MUTEX_INITIALIZER, .sink = sink, .data = data};
    return log;
}

void tm_log_free(TmLog *log)
{
    g_queue_clear_full(&log->messages, g_free);
    g_free(log->cause);
    g_free(log);
}

void tm_log(TmLog *log, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    pthread_mutex_lock(&log->lock);
    if (g_strcmp0(message, g_queue_peek_tail(&log->messages)) != 0) {
        if (log->sink)
            log->sink(message, log->data);
        g_queue_push_tail(&log->messages, g_steal_pointer(&message));
    }
    if (log->messages.length > KEPT_MESSAGES)
        g_free(g_queue_pop_head(&log->messages));
    pthread_mutex_unlock(&log->lock);
}

int tm_log_failure(TmLog *log, const char *path, const GError *error)
{
    tm_log(log, "%s%s%s", path ? path : "", path ? ": " : "", error->message);
    TM_HOLDING(&log->lock);
    g_free(log->cause);
    log->cause = g_strdup(error->message);
    /* The caller would take these to be about its own file, and the kernel ENOSYS about the mount. */
    return error->code == ENOENT || error->code == ENOSYS || tm_error_is_passing(error) || error->code <= 0
               ? EIO
               : error->code;
}

char *tm_log_take_cause(TmLog *log)
{
    TM_HOLDING(&log->lock);
    return g_steal_pointer(&log->cause);
}

GStrv tm_log_recent(TmLog *log)
{
    g_autoptr(GStrvBuilder) copy = g_strv_builder_new();
    pthread_mutex_lock(&log->lock);
    for (const GList *message = log->messages.head; message; message = message->next)
        g_strv_builder_add(copy, message->data);
    pthread_mutex_unlock(&log->lock);
    return g_strv_builder_end(copy);
}
