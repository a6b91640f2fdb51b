/* One HTTP exchange, through libcurl. That is loaded on first use, so all else works without it. Connections
 * are kept for the next exchange of any thread. */
#pragma once

#include "remote/web.h"

typedef struct {
    long status;
    GHashTable *headers; /* by their names in lower case */
    char *location;      /* where it redirects to, as a whole URL; or NULL */
    char *url;           /* that gave it. It may be a secret */
} TmAnswer;

void tm_answer_clear(TmAnswer *answer);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmAnswer, tm_answer_clear)

/* NULL if it has none. */
const char *tm_answer_header(const TmAnswer *answer, const char *name);

typedef struct {
    const char *url;
    bool head;
    uint64_t offset;
    uint64_t size; /* of the range; 0 for none */
    int64_t stall_us;

    /* Gets the body of a success, in pieces. NULL drops it. */
    bool (*take)(const TmAnswer *answer, const char *bytes, size_t size, void *data, GError **error);
    void *data;
} TmQuestion;

/* Fails, naming the package, if libcurl is missing. */
bool tm_http_load(GError **error);

/* Any status is an answer. It fails with EAGAIN where trying again may help, and heeds the thread's patience.
 * No message holds more of the URL than its origin. `token` may be NULL. */
bool tm_http_ask(const TmWeb *web, const TmQuestion *question, const char *token, TmAnswer *answer,
                 GError **error);
