#include "api/call.h"

#include "api/forks.h"
#include "format/text.h"
#include "io/workers.h"

enum { REPORT_US = 50 * 1000 };

static GPrivate last_error = G_PRIVATE_INIT(g_free);
static _Thread_local tensormount_listener *listener;
static _Thread_local void *listener_data;
static locale_t own_locale;

const char *tensormount_error(void)
{
    const char *message = g_private_get(&last_error);
    return message ? message : "";
}

void tensormount_free(void *text)
{
    g_free(text);
}

const char *tensormount_version(void)
{
    return TM_VERSION;
}

void tensormount_listen(tensormount_listener *function, void *data)
{
    listener = function;
    listener_data = data;
}

/* As in the program: globs know UTF-8, and numbers are those of the C locale. */
static void make_locale(void)
{
    own_locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    if (!own_locale)
        own_locale = newlocale(LC_ALL_MASK, "C", NULL);
}

/* The listener runs as the caller's own code does: it may fork, and call the library. */
static void notify(TmCall *call, tensormount_event event)
{
    event.data = call->data;
    uselocale(call->outer_locale);
    tm_forks_allow();
    if (call->listener && !call->stopped && call->listener(&event) != 0)
        call->stopped = true;
    tm_forks_hold();
    uselocale(own_locale);
}

static void print(TmConsole *console, const char *text)
{
    TmCall *call = (TmCall *)console;
    call->printed = g_string_append(call->printed ? call->printed : g_string_new(NULL), text);
}

static void say(TmConsole *console, const char *message)
{
    notify((TmCall *)console, (tensormount_event){.message = message});
}

static bool show(const TmProgress *progress)
{
    TmCall *call = progress->data;
    if (!pthread_equal(pthread_self(), call->thread))
        return !call->stopped;
    if (!progress->report) {
        notify(call, (tensormount_event){0});
        return !call->stopped;
    }
    int64_t now = g_get_monotonic_time();
    bool ended = progress->total && progress->done >= progress->total;
    bool due = now - call->reported_at >= REPORT_US;
    call->slow |= due;
    if (due || (ended && !call->reported_end)) {
        g_autofree char *meter = call->listener && call->slow ? tm_meter_text(progress) : NULL;
        notify(call, (tensormount_event){.meter = meter, .done = progress->done, .total = progress->total});
        call->reported_at = g_get_monotonic_time();
    }
    call->reported_end = ended;
    return !call->stopped;
}

TmCall tm_call_begin(pthread_mutex_t *lock, unsigned threads)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    /* Before forks are held, as its owner may be in a listener that waits for a thread that forks. */
    bool refused = lock && pthread_mutex_lock(lock) != 0;
    tm_forks_hold();
    pthread_once(&once, make_locale);
    TmCall call = {
        {print, say, .show = show},
        .lock = refused ? NULL : lock,
        .thread = pthread_self(),
        .listener = listener,
        .data = listener_data,
        .reported_at = g_get_monotonic_time(),
        .outer_locale = uselocale(own_locale),
        .outer_patience = tm_patience_set((TmPatience){0}),
        .outer_threads = tm_limit_own_threads(threads),
    };
    if (refused)
        tm_set_error(&call.error, EDEADLK, "an edit cannot be used while it reports its own progress");
    return call;
}

void tm_call_end(TmCall *call)
{
    int code = call->error ? call->error->code : errno;
    if (call->error)
        g_private_replace(&last_error, tm_printable(call->error->message));
    g_clear_error(&call->error);
    if (call->printed)
        g_string_free(call->printed, TRUE);
    tm_limit_own_threads(call->outer_threads);
    tm_patience_set(call->outer_patience);
    uselocale(call->outer_locale);
    tm_forks_allow();
    if (call->lock)
        pthread_mutex_unlock(call->lock);
    errno = code;
}

void *tm_call_refuse(int code, const char *message)
{
    g_auto(TmCall) call = tm_call_begin(NULL, 0);
    tm_set_error(&call.error, code, "%s", message);
    return NULL;
}

bool tm_call_options(TmCall *call, TmCommand command, const char *const *arguments, const char *const *words,
                     TmOptions *options)
{
    *options = (TmOptions){command, arguments ? g_strdupv((char **)arguments) : g_new0(char *, 1),
                           .fuse_options = g_ptr_array_new(), .json = true};
    options->count = (int)g_strv_length(options->arguments);
    for (; words && *words; words++)
        if (!tm_options_add(options, *words, &call->error))
            return false;
    tm_limit_own_threads(options->threads);
    tm_meter(&call->console, "opening", 0);
    return tm_options_check(options, &call->error);
}

bool tm_call_anchor(TmCall *call, TmOptions *options)
{
    for (char **path = options->arguments; *path; path++) {
        char *absolute = **path ? tm_source_anchor(*path, &call->error) : NULL;
        if (!absolute)
            return !call->error && tm_fail(&call->error, ENOENT, "the path of a source is empty");
        g_free(*path);
        *path = absolute;
    }
    return true;
}

int tm_call_result(TmCall *call, int status, char **json)
{
    if (json)
        *json = call->error ? NULL : g_strdup(call->printed ? call->printed->str : "");
    return call->error ? -1 : status;
}

bool tm_call_check_ending(TmCall *call, tensormount_ending ending)
{
    return (unsigned)ending <= TENSORMOUNT_ABANDON || tm_fail(&call->error, EINVAL, "unknown ending");
}
