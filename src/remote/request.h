/* A request: an exchange with its redirects, its token, the words for a refusal, and its retries. */
#pragma once

#include "remote/http.h"

typedef enum {
    TM_ASK_ANYONE,   /* no token is sent */
    TM_ASK_HUB,      /* the token goes to the endpoint's origin, and to no other */
    TM_ASK_HUB_ONLY, /* and a redirect to another is the answer */
} TmAsking;

/* One try. It fails unless that ends in a success: with EAGAIN if another may help, with ENOENT or EACCES if
 * the server refuses, and otherwise with EREMOTEIO. The caller clears the answer in any case. */
bool tm_request(const TmWeb *web, TmQuestion question, TmAsking asking, TmAnswer *answer, GError **error);

/* It starts as zeros but for `most`. */
typedef struct {
    unsigned most;
    unsigned made;
    int64_t waited_us; /* as servers have asked */
} TmRetries;

/* After a try that has failed: waits, and tells whether to make another. If not, it sets the error, with
 * EREMOTEIO for EAGAIN. */
bool tm_retry(TmRetries *retries, const TmAnswer *answer, const GError *failure, GError **error);
