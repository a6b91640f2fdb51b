#include "remote/web.h"

#include "io/file.h"

#include <string.h>

#define DEFAULT_ENDPOINT "https://huggingface.co"

enum {
    DEFAULT_SECONDS = 10,
    MAX_SECONDS = 24 * 3600,
    DEFAULT_RETRIES = 5,
    MAX_RETRIES = 1000,
    MAX_TOKEN = 16384
};

/* The first that is set and not empty. */
static const char *variable(const char *name, const char *older)
{
    const char *value = g_getenv(name);
    return value && *value ? value : older ? variable(older, NULL) : NULL;
}

static bool is_true(const char *value)
{
    g_autofree char *word = g_ascii_strdown(value ? value : "", -1);
    return g_strv_contains((const char *[]){"1", "on", "yes", "true", NULL}, word);
}

static gboolean substitute(const GMatchInfo *match, GString *out, G_GNUC_UNUSED gpointer data)
{
    g_autofree char *whole = g_match_info_fetch(match, 0);
    g_autofree char *name = g_match_info_fetch(match, 1);
    const char *value = *whole == '~' ? g_get_home_dir() : g_getenv(name);
    g_string_append(out, value ? value : whole);
    return FALSE;
}

/* The given path with ~ and $VARIABLE expanded, or else `name` in `folder`. A daemon leaves its working
 * folder. */
static char *path_of(const char *given, const char *folder, const char *name)
{
    g_autoptr(GRegex) pattern =
        g_regex_new("(?|^(~)(?=/|$)|\\$(\\w+)|\\$\\{(\\w+)\\})", G_REGEX_RAW, 0, NULL);
    g_autofree char *path = given ? g_regex_replace_eval(pattern, given, -1, 0, 0, substitute, NULL, NULL)
                                  : g_build_filename(folder, name, NULL);
    return g_canonicalize_filename(path ? path : given, NULL);
}

static bool read_number(const char *name, guint64 least, guint64 most, guint64 *number, GError **error)
{
    const char *value = variable(name, NULL);
    if (value && !g_ascii_string_to_unsigned(value, 10, least, G_MAXUINT64, number, NULL))
        return tm_fail(error, EINVAL, "%s is '%.40s', which is no whole number from %u up", name, value,
                       (unsigned)least);
    *number = MIN(*number, most);
    return true;
}

/* It goes into a header, so it must be one line. */
static char *clean_token(const char *text)
{
    g_auto(GStrv) lines = g_strsplit_set(text ? text : "", "\r\n", 0);
    g_autofree char *token = g_strjoinv("", lines);
    return *g_strstrip(token) ? g_steal_pointer(&token) : NULL;
}

static void find_token(TmWeb *web, const char *home)
{
    if (is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", NULL)))
        return;
    web->token = clean_token(variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"));
    web->token_path = web->token ? NULL : path_of(variable("HF_TOKEN_PATH", NULL), home, "token");
}

static char *absolute(const char *path)
{
    return path ? g_canonicalize_filename(path, NULL) : NULL;
}

bool tm_web_read(TmWeb *web, GError **error)
{
    const char *endpoint = variable("HF_ENDPOINT", NULL);
    const char *bundle = variable("SSL_CERT_FILE", NULL);
    g_autofree char *caches = path_of(variable("XDG_CACHE_HOME", NULL), g_get_home_dir(), ".cache");
    g_autofree char *home = path_of(variable("HF_HOME", NULL), caches, "huggingface");
    *web = (TmWeb){
        .endpoint = g_strdup(endpoint ? endpoint : DEFAULT_ENDPOINT),
        .cache = path_of(variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), home, "hub"),
        .offline = is_true(variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")),
        .ca_file = absolute(bundle ? bundle : variable("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")),
        .ca_folder = absolute(variable("SSL_CERT_DIR", NULL)),
        .http_proxy = variable("http_proxy", NULL) ? NULL : g_strdup(variable("HTTP_PROXY", NULL)),
    };
    for (size_t end = strlen(web->endpoint); end > 0 && web->endpoint[end - 1] == '/'; end--)
        web->endpoint[end - 1] = '\0';
    find_token(web, home);
    guint64 listing = DEFAULT_SECONDS;
    guint64 download = DEFAULT_SECONDS;
    guint64 retries = DEFAULT_RETRIES;
    g_autofree char *origin = tm_url_origin(web->endpoint);
    bool ok = (origin ||
               tm_fail(error, EINVAL, "HF_ENDPOINT must be a URL that begins with https:// or http://")) &&
              read_number("HF_HUB_ETAG_TIMEOUT", 1, MAX_SECONDS, &listing, error) &&
              read_number("HF_HUB_DOWNLOAD_TIMEOUT", 1, MAX_SECONDS, &download, error) &&
              read_number("TENSORMOUNT_RETRIES", 0, MAX_RETRIES, &retries, error);
    web->listing_us = (int64_t)listing * G_USEC_PER_SEC;
    web->download_us = (int64_t)download * G_USEC_PER_SEC;
    web->retries = (unsigned)retries;
    return ok;
}

void tm_web_clear(TmWeb *web)
{
    char *all[] = {web->endpoint, web->cache,     web->token,     web->token_path,
                   web->ca_file,  web->ca_folder, web->http_proxy};
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        g_free(all[i]);
}

char *tm_web_token(const TmWeb *web)
{
    g_autoptr(GBytes) text = web->token_path ? tm_read_whole(web->token_path, MAX_TOKEN, "", NULL) : NULL;
    return text ? clean_token(g_bytes_get_data(text, NULL)) : g_strdup(web->token);
}

char *tm_url_origin(const char *url)
{
    enum { HTTP = 80, HTTPS = 443 };
    g_autoptr(GUri) parts = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    const char *scheme = parts ? g_uri_get_scheme(parts) : "";
    const char *host = parts ? g_uri_get_host(parts) : NULL;
    bool secure = strcmp(scheme, "https") == 0;
    /* Parsers disagree on where the host of a URL with a backslash ends. */
    if (!host || !*host || !(secure || strcmp(scheme, "http") == 0) || strchr(url, '\\'))
        return NULL;
    g_autofree char *lower = g_ascii_strdown(host, -1);
    int port = g_uri_get_port(parts);
    return g_strdup_printf("%s://%s:%d", scheme, lower, port >= 0 ? port : secure ? HTTPS : HTTP);
}

bool tm_web_is_hub(const TmWeb *web, const char *url)
{
    g_autofree char *own = tm_url_origin(web->endpoint);
    g_autofree char *other = tm_url_origin(url);
    return g_strcmp0(own, other) == 0;
}
