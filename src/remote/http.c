#include "remote/http.h"

#include "io/lock.h"
#include "io/patience.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <string.h>

enum {
    MAX_IDLE = 16,
    MAX_HEADERS = 200,
    MAX_DROPPED = 64 * 1024, /* of a body that nobody takes; beyond that, a new connection is cheaper */
    LEAST_PROGRESS = 1024,   /* less than this within the time for a stall is one */
    BUFFER = 256 * 1024,
};

#define FUNCTIONS(each) \
    each(global_init) each(easy_init) each(easy_reset) each(easy_setopt) each(easy_getinfo) \
        each(easy_cleanup) each(easy_strerror) each(multi_init) each(multi_add_handle) \
            each(multi_remove_handle) each(multi_perform) each(multi_wait) each(multi_info_read) \
                each(multi_cleanup) each(slist_append) each(slist_free_all)

// NOLINTBEGIN(bugprone-macro-parentheses): these are names
#define MEMBER(name) __typeof__(curl_##name) *name;
#define FIND(name) found &= (*(void **)&curl.name = dlsym(library, "curl_" #name)) != NULL;
// NOLINTEND(bugprone-macro-parentheses)

static struct {
    FUNCTIONS(MEMBER)
    bool ready;
} curl;

/* The multi interface lets us look up from a transfer, and it owns the connections. */
typedef struct {
    CURLM *multi;
    CURL *easy;
} Line;

static struct {
    pthread_mutex_t lock;
    Line idle[MAX_IDLE];
    size_t count;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* A child could neither use a connection nor close it, as even that would write to it. */
static void close_pool(void)
{
    TM_HOLDING(&pool.lock);
    for (; pool.count; pool.count--) {
        curl.easy_cleanup(pool.idle[pool.count - 1].easy);
        curl.multi_cleanup(pool.idle[pool.count - 1].multi);
    }
}

/* Another thread may have used it since. */
static void abandon_pool(void)
{
    pool.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool.count = 0;
}

static void load(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    if (!library && !(library = dlopen("libcurl-gnutls.so.4", RTLD_NOW | RTLD_LOCAL)))
        return;
    bool found = true;
    FUNCTIONS(FIND)
    curl.ready = found && curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK &&
                 pthread_atfork(close_pool, NULL, abandon_pool) == 0;
}

bool tm_http_load(GError **error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return curl.ready || tm_fail(error, ELIBACC,
                                 "a remote source needs libcurl.so.4; install the package libcurl4 (Debian, "
                                 "Ubuntu) or libcurl (Fedora, conda)");
}

static Line take_line(void)
{
    TM_HOLDING(&pool.lock);
    return pool.count ? pool.idle[--pool.count] : (Line){curl.multi_init(), curl.easy_init()};
}

static void give_back(Line line)
{
    if (line.easy)
        curl.easy_reset(line.easy);
    pthread_mutex_lock(&pool.lock);
    bool kept = line.easy && line.multi && pool.count < MAX_IDLE;
    if (kept)
        pool.idle[pool.count++] = line;
    pthread_mutex_unlock(&pool.lock);
    if (!kept) {
        curl.easy_cleanup(line.easy);
        curl.multi_cleanup(line.multi);
    }
}

void tm_answer_clear(TmAnswer *answer)
{
    g_clear_pointer(&answer->headers, g_hash_table_unref);
    g_free(answer->location);
    g_free(answer->url);
    *answer = (TmAnswer){0};
}

const char *tm_answer_header(const TmAnswer *answer, const char *name)
{
    return answer->headers ? g_hash_table_lookup(answer->headers, name) : NULL;
}

typedef struct {
    const TmQuestion *question;
    TmAnswer *answer;
    CURL *easy;
    uint64_t received;
    uint64_t dropped;
    GError *error;
} Exchange;

/* A proxy's headers and those of an interim answer come first, each under a status line. */
static size_t take_header(char *line, size_t unit, size_t count, void *data)
{
    Exchange *exchange = data;
    GHashTable *headers = exchange->answer->headers;
    size_t size = unit * count;
    const char *colon = memchr(line, ':', size);
    if (size > strlen("HTTP/") && memcmp(line, "HTTP/", strlen("HTTP/")) == 0)
        g_hash_table_remove_all(headers);
    else if (colon)
        g_hash_table_replace(headers, g_ascii_strdown(line, colon - line),
                             g_strstrip(g_strndup(colon + 1, (gsize)(line + size - colon - 1))));
    return ++exchange->dropped < MAX_HEADERS ||
                   tm_fail(&exchange->error, EREMOTEIO, "the answer has over %d headers", MAX_HEADERS)
               ? size
               : 0;
}

static size_t take_body(char *bytes, size_t unit, size_t count, void *data)
{
    Exchange *exchange = data;
    const TmQuestion *question = exchange->question;
    size_t size = unit * count;
    exchange->received += size;
    curl.easy_getinfo(exchange->easy, CURLINFO_RESPONSE_CODE, &exchange->answer->status);
    if (exchange->answer->status / 100 != 2 || !question->take)
        return (exchange->dropped += size) <= MAX_DROPPED ? size : 0;
    return question->take(exchange->answer, bytes, size, question->data, &exchange->error) ? size : 0;
}

static CURLcode prepare(const TmWeb *web, Exchange *exchange, struct curl_slist *headers)
{
    const TmQuestion *question = exchange->question;
    CURL *easy = exchange->easy;
    CURLcode code = CURLE_OK;
#define SET(option, value) code = code ? code : curl.easy_setopt(easy, CURLOPT_##option, value)
    SET(URL, question->url);
    SET(NOBODY, (long)question->head);
    SET(HTTPHEADER, headers);
    SET(USERAGENT, "tensormount/" TM_VERSION);
    SET(NOSIGNAL, 1L);
    /* Each range has a connection to itself, so HTTP/2 would only cost time. */
    SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    SET(BUFFERSIZE, (long)BUFFER);
    SET(HEADERFUNCTION, take_header);
    SET(HEADERDATA, exchange);
    SET(WRITEFUNCTION, take_body);
    SET(WRITEDATA, exchange);
    if (web->ca_file)
        SET(CAINFO, web->ca_file);
    if (web->ca_folder)
        SET(CAPATH, web->ca_folder);
    if (web->http_proxy && g_ascii_strncasecmp(question->url, "http:", strlen("http:")) == 0)
        SET(PROXY, web->http_proxy);
#undef SET
    return code;
}

/* Gives CURLE_ABORTED_BY_CALLBACK if it has set the error. */
static CURLcode transfer(CURLM *multi, Exchange *exchange)
{
    int64_t since = g_get_monotonic_time();
    uint64_t mark = 0;
    for (int running = 1; curl.multi_perform(multi, &running) == CURLM_OK;) {
        const CURLMsg *end = running ? NULL : curl.multi_info_read(multi, &(int){0});
        if (!running)
            return end ? end->data.result : CURLE_FAILED_INIT;
        int64_t now = g_get_monotonic_time();
        if (exchange->received >= mark + LEAST_PROGRESS) {
            mark = exchange->received;
            since = now;
        }
        if (now - since > exchange->question->stall_us)
            return CURLE_OPERATION_TIMEDOUT;
        if (!tm_patience_lasts(&exchange->error))
            return CURLE_ABORTED_BY_CALLBACK;
        int events = 0;
        if (curl.multi_wait(multi, NULL, 0, TM_PATIENCE_US / 1000, &events) != CURLM_OK)
            break;
        /* While an older libcurl looks up a name, it has nothing to wait on. */
        if (events == 0)
            g_usleep(1000);
    }
    return CURLE_FAILED_INIT;
}

static bool explain(CURLcode code, const TmQuestion *question, GError **error)
{
    g_autofree char *origin = tm_url_origin(question->url);
    const char *cause = curl.easy_strerror(code);
    /* Before 7.62 a certificate that failed had the codes 51 and 60. */
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE || (int)code == 51)
        return tm_fail(error, EREMOTEIO, "%s: %s; SSL_CERT_FILE names a file of the authorities to trust",
                       origin, cause);
    if (code == CURLE_OPERATION_TIMEDOUT)
        return tm_fail(error, EAGAIN, "%s stalled for %" PRId64 " s", origin,
                       question->stall_us / G_USEC_PER_SEC);
    bool lasting =
        code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_NOT_BUILT_IN;
    return tm_fail(error, lasting ? EREMOTEIO : EAGAIN, "%s: %s", origin, cause);
}

static bool list_headers(const TmQuestion *question, const char *token, struct curl_slist **list)
{
    g_autofree char *range = question->size
                                 ? g_strdup_printf("Range: bytes=%" PRIu64 "-%" PRIu64, question->offset,
                                                   question->offset + question->size - 1)
                                 : NULL;
    g_autofree char *bearer = token ? g_strconcat("Authorization: Bearer ", token, NULL) : NULL;
    return (*list = curl.slist_append(NULL, "Accept-Encoding: identity")) &&
           (!range || curl.slist_append(*list, range)) && (!bearer || curl.slist_append(*list, bearer));
}

bool tm_http_ask(const TmWeb *web, const TmQuestion *question, const char *token, TmAnswer *answer,
                 GError **error)
{
    *answer = (TmAnswer){.headers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                         .url = g_strdup(question->url)};
    if (!tm_http_load(error))
        return false;
    Line line = take_line();
    Exchange exchange = {question, answer, .easy = line.easy};
    struct curl_slist *headers = NULL;
    CURLcode code = line.easy && line.multi && list_headers(question, token, &headers)
                        ? prepare(web, &exchange, headers)
                        : CURLE_OUT_OF_MEMORY;
    if (!code && curl.multi_add_handle(line.multi, line.easy) != CURLM_OK)
        code = CURLE_FAILED_INIT;
    if (!code) {
        code = transfer(line.multi, &exchange);
        curl.easy_getinfo(line.easy, CURLINFO_RESPONSE_CODE, &answer->status);
        const char *location = answer->status / 100 == 3 ? tm_answer_header(answer, "location") : NULL;
        /* A signature covers the URL's very bytes. */
        g_autofree char *whole = location ? tm_url_origin(location) : NULL;
        answer->location = whole ? g_strdup(location)
                           : location
                               ? g_uri_resolve_relative(question->url, location, G_URI_FLAGS_ENCODED, NULL)
                               : NULL;
        curl.multi_remove_handle(line.multi, line.easy);
    }
    give_back(line);
    curl.slist_free_all(headers);
    if (exchange.error)
        g_propagate_error(error, exchange.error);
    return !exchange.error && (!code || exchange.dropped > MAX_DROPPED || explain(code, question, error));
}
