/* One call into the library: its error, its console, and the surroundings that the program has from its
 * start.
 */
#pragma once

#include "command/console.h"
#include "command/options.h"
#include "io/patience.h"

#include <locale.h>
#include <stdatomic.h>
#include <tensormount/tensormount.h>

typedef struct {
    TmConsole console; /* first, so that the call is found from it */
    GError *error;
    GString *printed;
    pthread_mutex_t *lock; /* that it holds, or NULL */

    pthread_t thread;
    tensormount_listener *listener;
    void *data;
    int64_t reported_at;
    bool reported_end;
    bool slow;
    atomic_bool stopped;
    locale_t outer_locale;
    unsigned outer_threads;
    TmPatience outer_patience;
} TmCall;

/* `lock` is NULL, or an error-checking mutex to hold. If this thread has it already, the error is set. */
TmCall tm_call_begin(pthread_mutex_t *lock, unsigned threads);

/* Makes its error the thread's last, and sets errno. */
void tm_call_end(TmCall *call);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmCall, tm_call_end)

/* A call that only fails. Returns NULL, for the caller to return. */
void *tm_call_refuse(int code, const char *message);

/* Reads and checks the lists of the public header, either of which may be NULL, and obeys `threads`. */
bool tm_call_options(TmCall *call, TmCommand command, const char *const *arguments, const char *const *words,
                     TmOptions *options);

/* Makes each argument absolute, as the caller may change its working folder later. */
bool tm_call_anchor(TmCall *call, TmOptions *options);

/* Hands over what was printed, unless `json` is NULL, and gives the status; or -1 if there is an error. */
int tm_call_result(TmCall *call, int status, char **json);

/* Fails unless it is one of the endings. */
bool tm_call_check_ending(TmCall *call, tensormount_ending ending);
