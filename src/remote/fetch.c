#include "remote/fetch.h"

#include "format/tensor.h"
#include "io/io.h"
#include "io/lock.h"
#include "remote/request.h"

#include <inttypes.h>
#include <string.h>

enum {
    /* Of a file up to this size, an answer with all of it will do. */
    MAX_WHOLE = 16 << 20,
    /* A try that gains this much does not count against the retries. */
    HEADWAY = 256 << 10,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void tm_fetch_restart(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

/* One answer, on its way into the range. */
typedef struct {
    const TmObject *object;
    char *out;
    uint64_t offset;
    uint64_t size;
    bool begun;
    bool accepted;  /* its headers are those of the range */
    uint64_t total; /* the file's size, as the answer has it */
    uint64_t at;    /* in the file, of the next byte of the body */
    uint64_t end;   /* of the body */
} Arrival;

static bool read_range(const char *text, Arrival *arrival)
{
    g_auto(GStrv) parts =
        g_strsplit_set(text && g_str_has_prefix(text, "bytes ") ? text + strlen("bytes ") : "", "-/", 0);
    guint64 numbers[3] = {0};
    bool ok = g_strv_length(parts) == G_N_ELEMENTS(numbers);
    for (size_t i = 0; ok && i < G_N_ELEMENTS(numbers); i++)
        ok = g_ascii_string_to_unsigned(parts[i], 10, 0, TM_MAX_BYTES - 1, &numbers[i], NULL);
    arrival->at = numbers[0];
    arrival->end = numbers[1] + 1;
    arrival->total = numbers[2];
    return ok && arrival->at == arrival->offset && arrival->at < arrival->end &&
           arrival->end <= MIN(arrival->offset + arrival->size, arrival->total);
}

static bool begin(const TmAnswer *answer, Arrival *arrival, GError **error)
{
    const char *encoding = tm_answer_header(answer, "content-encoding");
    const char *length = tm_answer_header(answer, "content-length");
    uint64_t known = arrival->object->size;
    arrival->begun = true;
    if (encoding && g_ascii_strcasecmp(encoding, "identity") != 0)
        return tm_fail(error, EREMOTEIO, "the server compresses its answer, so no range of it can be read");
    if (answer->status != 206)
        arrival->total = arrival->end = length ? g_ascii_strtoull(length, NULL, 10) : known;
    if (answer->status != 206 && (answer->status != 200 || arrival->total > MAX_WHOLE))
        return tm_fail(error, EREMOTEIO,
                       "the server ignores requests for a range; download the file instead");
    if (answer->status == 206 && !read_range(tm_answer_header(answer, "content-range"), arrival))
        return tm_fail(error, EAGAIN, "the server answers with another range than was asked for");
    return known == TM_UNKNOWN_SIZE || known == arrival->total ||
           tm_fail(error, EREMOTEIO,
                   "it has changed on the server, which now has %" PRIu64 " bytes for its %" PRIu64,
                   arrival->total, known);
}

static bool take(const TmAnswer *answer, const char *bytes, size_t size, void *data, GError **error)
{
    Arrival *arrival = data;
    if (!arrival->begun && !(arrival->accepted = begin(answer, arrival, error)))
        return false;
    if (size > arrival->end - arrival->at)
        return tm_fail(error, EREMOTEIO, "the server sends more than the range that it names");
    uint64_t from = MAX(arrival->at, arrival->offset);
    uint64_t to = MIN(arrival->at + size, arrival->offset + arrival->size);
    if (from < to)
        memcpy(arrival->out + (from - arrival->offset), bytes + (from - arrival->at), to - from);
    arrival->at += size;
    return true;
}

static char *own_url(const TmObject *object)
{
    g_autofree char *name = g_uri_escape_string(object->name, "/", FALSE);
    const char *given = object->spelling ? object->spelling : name;
    return g_strconcat(object->site->url, "/", given, object->site->query, NULL);
}

/* The Hub signs a URL for the range of the request, if that has one. So this has none. */
static char *locate(TmObject *object, TmAnswer *answer, GError **error)
{
    const TmSite *site = object->site;
    pthread_mutex_lock(&lock);
    char *known = g_strdup(object->location);
    pthread_mutex_unlock(&lock);
    if (known || !site->hub)
        return known ? known : own_url(object);
    g_autofree char *url = own_url(object);
    const TmQuestion question = {url, .head = true, .stall_us = site->web.listing_us};
    if (!tm_request(&site->web, question, TM_ASK_HUB_ONLY, answer, error))
        return NULL;
    const char *commit = tm_answer_header(answer, "x-repo-commit");
    if (commit && strcmp(commit, site->commit) != 0) {
        tm_set_error(error, EREMOTEIO, "the Hub offers the file of another commit");
        return NULL;
    }
    const char *found = answer->location ? answer->location : answer->url;
    TM_HOLDING(&lock);
    g_autofree char *old = g_steal_pointer(&object->location);
    object->location = g_strdup(found);
    return g_strdup(found);
}

static char *validator_of(const TmAnswer *answer)
{
    const char *tag = tm_answer_header(answer, "etag");
    const char *time = tm_answer_header(answer, "last-modified");
    if (tag)
        return g_strconcat("E", tag + (g_str_has_prefix(tag, "W/") ? strlen("W/") : 0), NULL);
    return time ? g_strconcat("M", time, NULL) : NULL;
}

/* Some servers give validators only with a whole file. One that is the same after the read vouches for it. */
static char *ask_validator(const TmObject *object, GError **error)
{
    const TmWeb *web = &object->site->web;
    g_autofree char *url = own_url(object);
    g_auto(TmAnswer) answer = {0};
    if (!tm_request(web, (TmQuestion){url, .head = true, .stall_us = web->listing_us}, TM_ASK_ANYONE, &answer,
                    error))
        return NULL;
    char *validator = validator_of(&answer);
    if (!validator)
        tm_set_error(
            error, EREMOTEIO,
            "the server gives no ETag and no Last-Modified, so a change could not be told; download the "
            "file instead");
    return validator;
}

/* The first answer pins a plain URL. Sets *vouched unless that has come after the bytes. A file of the Hub is
 * pinned by its commit, and its servers need not agree on a validator. */
static bool check_version(TmObject *object, const TmAnswer *answer, uint64_t total, bool *vouched,
                          GError **error)
{
    *vouched = true;
    if (object->site->hub)
        return true;
    g_autofree char *own = validator_of(answer);
    g_autofree char *asked = own ? NULL : ask_validator(object, error);
    if (!own && !asked)
        return false;
    TM_HOLDING(&lock);
    if (!object->validator) {
        *vouched = own != NULL;
        object->validator = g_strdup(own ? own : asked);
        object->size = total;
    }
    return (strcmp(object->validator, own ? own : asked) == 0 && object->size == total) ||
           tm_fail(error, EREMOTEIO, "it has changed on the server since it was opened");
}

/* A signature that has expired looks like any other refusal. */
static void doubt_location(TmObject *object, const char *url, const TmAnswer *answer, GError *failure)
{
    const TmSite *site = object->site;
    TM_HOLDING(&lock);
    if (g_strcmp0(object->location, url) == 0)
        g_free(g_steal_pointer(&object->location));
    if (site->hub && answer->status / 100 == 4 && !tm_web_is_hub(&site->web, answer->url))
        failure->code = EAGAIN;
}

/* Adds to *done what it has gained, even if it then fails. */
static bool try_once(TmObject *object, char *out, size_t size, uint64_t offset, size_t *done,
                     TmAnswer *answer, GError **error)
{
    const TmSite *site = object->site;
    g_autofree char *url = locate(object, answer, error);
    if (!url)
        return false;
    Arrival arrival = {object, out + *done, offset + *done, .size = size - *done};
    const TmQuestion question = {url,  false,   arrival.offset, arrival.size, site->web.download_us,
                                 take, &arrival};
    g_autoptr(GError) failure = NULL;
    bool ok = tm_request(&site->web, question, site->hub ? TM_ASK_HUB : TM_ASK_ANYONE, answer, &failure);
    /* An empty file has no range. */
    bool empty = object->size == TM_UNKNOWN_SIZE &&
                 g_strcmp0(tm_answer_header(answer, "content-range"), "bytes */0") == 0;
    if (empty)
        g_clear_error(&failure);
    else if (ok && (arrival.begun || begin(answer, &arrival, &failure)) && arrival.at < arrival.end)
        tm_set_error(&failure, EAGAIN, "the server's answer ends too soon");
    /* The start of a range is good without its end. Only its length shows that a whole file is this one. */
    bool usable = !failure || (failure->code == EAGAIN && answer->status == 206 &&
                               arrival.at > arrival.offset && arrival.accepted);
    bool vouched = false;
    if (usable && !check_version(object, answer, arrival.total, &vouched, error))
        return false;
    if (vouched)
        *done += MIN(arrival.at - arrival.offset, arrival.size);
    if (!failure)
        return true;
    doubt_location(object, url, answer, failure);
    return tm_fail(error, failure->code, "%s", failure->message);
}

bool tm_fetch(TmObject *object, char *out, size_t size, uint64_t offset, GError **error)
{
    const TmWeb *web = &object->site->web;
    g_autoptr(GError) cause = NULL;
    TmRetries retries = {.most = web->retries};
    if (object->site->hub && web->offline)
        tm_set_error(&cause, EREMOTEIO,
                     "the cache does not have it, and the Hub is out of reach or HF_HUB_OFFLINE is set");
    for (size_t done = 0; !cause && done < MIN(size, object->size - offset);) {
        g_auto(TmAnswer) answer = {0};
        g_autoptr(GError) failure = NULL;
        size_t before = done;
        bool pinned = object->size != TM_UNKNOWN_SIZE;
        bool ok = try_once(object, out, MIN(size, object->size - offset), offset, &done, &answer, &failure);
        if (done - before >= HEADWAY)
            retries.made = 0;
        if (ok && pinned && done - before < HEADWAY && done < MIN(size, object->size - offset))
            tm_set_error(&failure, EAGAIN, "the server sends less than was asked for");
        if (failure)
            tm_retry(&retries, &answer, failure, &cause);
    }
    if (!cause)
        return true;
    bool missing = object->size == TM_UNKNOWN_SIZE && (cause->code == ENOENT || cause->code == EACCES);
    return tm_fail(error, missing || cause->code == ECANCELED ? cause->code : EREMOTEIO, "%s: %s",
                   object->path, cause->message);
}

uint64_t tm_object_version(const TmObject *object)
{
    TM_HOLDING(&lock);
    g_autofree char *text = object->site->hub ? g_strconcat(object->site->commit, "/", object->name, NULL)
                                              : g_strdup(object->validator);
    uint64_t hash = object->size;
    for (const char *at = text; *at; at++)
        hash = tm_mix(hash, (uint8_t)*at);
    return hash | 1;
}
