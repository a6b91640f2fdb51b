#include "remote/request.h"

#include "io/patience.h"

#include <string.h>

#define LOG_IN "log in with 'hf auth login', or set HF_TOKEN"

enum {
    MAX_REDIRECTS = 20,
    FIRST_PAUSE_US = 250 * 1000,
    MAX_DOUBLINGS = 5,
    /* The Hub counts requests in windows of five minutes. */
    MAX_LIMITED_SECONDS = 310,
};

static bool is_passing(long status)
{
    return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

static bool refuse_as_hub(const TmAnswer *answer, const char *token, GError **error)
{
    const char *code = tm_answer_header(answer, "x-error-code");
    const char *given = tm_answer_header(answer, "x-error-message");
    g_autoptr(GString) words = g_string_new(given);
    if (token)
        g_string_replace(words, token, "(token)", 0);
    long status = answer->status;
    if (g_strcmp0(code, "GatedRepo") == 0)
        return tm_fail(error, EACCES, "the repository is gated; accept its terms on its page, and %s",
                       token ? "wait until your account is let in" : LOG_IN);
    if (status == 401 && token && g_str_has_prefix(words->str, "Invalid credentials"))
        return tm_fail(error, EACCES, "the Hub rejects the token; " LOG_IN " to a valid one");
    if (status == 401 || g_strcmp0(code, "RepoNotFound") == 0)
        return tm_fail(error, EACCES, "there is no such repository, or it is private; check the name, and %s",
                       token ? "that the token may read it" : LOG_IN);
    if (g_strcmp0(code, "RevisionNotFound") == 0)
        return tm_fail(error, ENOENT,
                       "the repository has no such revision; name a branch, a tag or a commit");
    if (status == 404)
        return tm_fail(error, ENOENT, "the Hub has no such %s; check the name",
                       code ? "file or folder" : "repository, revision or file");
    return tm_fail(error, is_passing(status) ? EAGAIN : EREMOTEIO, "the Hub answers %ld%s%.200s", status,
                   words->len ? ": " : "", words->str);
}

/* What a server says could repeat a signed URL, so only its status is given. */
static bool refuse(const TmAnswer *answer, GError **error)
{
    long status = answer->status;
    g_autofree char *origin = tm_url_origin(answer->url);
    if (status == 401 || status == 403)
        return tm_fail(error, EACCES, "%s refuses access (%ld); if the URL is signed, get a new one", origin,
                       status);
    if (status == 404 || status == 410)
        return tm_fail(error, ENOENT, "%s has no such file (%ld)", origin, status);
    return tm_fail(error, is_passing(status) ? EAGAIN : EREMOTEIO, "%s answers %ld", origin, status);
}

static bool check_redirect(const TmAnswer *answer, GError **error)
{
    g_autofree char *from = tm_url_origin(answer->url);
    g_autofree char *to = tm_url_origin(answer->location);
    if (!to)
        return tm_fail(error, EREMOTEIO, "%s redirects to something that is no HTTP URL", from);
    return g_str_has_prefix(to, "https:") || !g_str_has_prefix(from, "https:") ||
           tm_fail(error, EREMOTEIO, "%s redirects from HTTPS to plain HTTP, which is refused", from);
}

bool tm_request(const TmWeb *web, TmQuestion question, TmAsking asking, TmAnswer *answer, GError **error)
{
    g_autofree char *url = g_strdup(question.url);
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        bool hub = asking != TM_ASK_ANYONE && tm_web_is_hub(web, url);
        g_autofree char *token = hub ? tm_web_token(web) : NULL;
        question.url = url;
        tm_answer_clear(answer);
        if (!tm_http_ask(web, &question, token, answer, error))
            return false;
        if (answer->status / 100 == 2)
            return true;
        if (!answer->location)
            return hub ? refuse_as_hub(answer, token, error) : refuse(answer, error);
        if (!check_redirect(answer, error))
            return false;
        if (asking == TM_ASK_HUB_ONLY && !tm_web_is_hub(web, answer->location))
            return true;
        g_free(url);
        url = g_strdup(answer->location);
    }
    return tm_fail(error, EREMOTEIO, "it is redirected over %d times", MAX_REDIRECTS);
}

/* The seconds that a server asks us to wait, or 0. */
static guint64 asked_pause(const TmAnswer *answer)
{
    const char *limit = answer->status == 429 ? tm_answer_header(answer, "ratelimit") : NULL;
    const char *reset = limit ? strstr(limit, ";t=") : NULL;
    const char *after = tm_answer_header(answer, "retry-after");
    guint64 seconds = reset   ? g_ascii_strtoull(reset + strlen(";t="), NULL, 10)
                      : after ? g_ascii_strtoull(after, NULL, 10)
                              : 0;
    return MIN(seconds, G_MAXINT) + (reset != NULL);
}

bool tm_retry(TmRetries *retries, const TmAnswer *answer, const GError *failure, GError **error)
{
    if (failure->code != EAGAIN)
        return tm_fail(error, failure->code, "%s", failure->message);
    guint64 asked = asked_pause(answer);
    retries->waited_us += (int64_t)asked * G_USEC_PER_SEC;
    if (retries->waited_us > (int64_t)MAX_LIMITED_SECONDS * G_USEC_PER_SEC)
        return tm_fail(error, EREMOTEIO, "%s, and asks to wait %u s; try again then", failure->message,
                       (unsigned)asked);
    if (retries->made >= retries->most)
        return tm_fail(error, EREMOTEIO, "%s; gave up after %u tr%s", failure->message, retries->made + 1,
                       retries->made ? "ies" : "y");
    int64_t pause = (int64_t)FIRST_PAUSE_US << MIN(retries->made, MAX_DOUBLINGS);
    retries->made++;
    return tm_patience_sleep(MAX(pause, (int64_t)asked * G_USEC_PER_SEC), error);
}
