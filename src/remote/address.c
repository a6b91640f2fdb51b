#include "remote/address.h"

#include "remote/web.h"

#include <string.h>

#define SCHEME "hf://"
#define PART "[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,94}[A-Za-z0-9_])?"
#define TYPE "(?:(models|datasets|spaces)/)?+"
#define ID "(" PART "/" PART ")"
#define REVISION "(refs/(?:pr|convert)/[^/]+|[^/]+)"

/* Both have the groups type, id, revision and path. */
#define OF_SCHEME "^" TYPE ID "(?:@" REVISION ")?(?:/(.*?))?/?$"
#define OF_WEB "^/" TYPE ID "(?:/(?:blob|resolve|raw|tree|blame)/" REVISION "(?:/(.*?))?)?/?$"

static bool begins(const char *text, const char *start)
{
    return g_ascii_strncasecmp(text, start, strlen(start)) == 0;
}

bool tm_is_remote(const char *source)
{
    return begins(source, SCHEME) || begins(source, "https://") || begins(source, "http://");
}

char *tm_source_shown(const char *source)
{
    if (!tm_is_remote(source) || begins(source, SCHEME))
        return g_strdup(source);
    const char *host = strstr(source, "//") + strlen("//");
    /* One that is not valid may have anything in its password. */
    g_autofree char *origin = tm_url_origin(source);
    const char *at = g_strrstr_len(host, origin ? (gssize)strcspn(host, "/?#") : -1, "@");
    const char *rest = at ? at + 1 : host;
    return g_strdup_printf("%.*s%.*s", (int)(host - source), source, (int)strcspn(rest, "?#"), rest);
}

void tm_hub_address_clear(TmHubAddress *address)
{
    g_free(address->id);
    g_free(address->revision);
    g_free(address->path);
}

bool tm_is_commit(const char *revision)
{
    size_t digits = strspn(revision, "0123456789abcdef");
    return !revision[digits] && (digits == 40 || digits == 64);
}

bool tm_is_plain_path(const char *path)
{
    g_autofree char *framed = g_strconcat("/", path, "/", NULL);
    return g_utf8_validate(path, -1, NULL) && !strstr(framed, "//") && !strstr(framed, "/./") &&
           !strstr(framed, "/../");
}

/* Its path below the Hub's own, or NULL if it is elsewhere. */
static char *path_on_hub(const char *source, const char *endpoint)
{
    static const char *const public[] = {"https://huggingface.co", "https://hf.co",
                                         "https://www.huggingface.co"};
    g_autofree char *url = tm_source_shown(source);
    for (size_t i = 0; i <= G_N_ELEMENTS(public); i++) {
        const char *hub = i ? public[i - 1] : endpoint;
        if (begins(url, hub) && url[strlen(hub)] == '/')
            return g_strdup(url + strlen(hub));
    }
    return NULL;
}

static char *group(const GMatchInfo *match, int number, bool escaped, const char *otherwise)
{
    g_autofree char *text = g_match_info_fetch(match, number);
    return !text || !*text ? g_strdup(otherwise)
           : escaped       ? g_uri_unescape_string(text, NULL)
                           : g_strdup(text);
}

bool tm_hub_address_read(const char *source, const char *endpoint, TmHubAddress *address, GError **error)
{
    bool web = !begins(source, SCHEME);
    g_autofree char *text = web ? path_on_hub(source, endpoint) : g_strdup(source + strlen(SCHEME));
    g_autoptr(GRegex) grammar =
        g_regex_new(web ? OF_WEB : OF_SCHEME, G_REGEX_RAW | G_REGEX_DOTALL | G_REGEX_DOLLAR_ENDONLY, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    *address = (TmHubAddress){0};
    if (!web && g_regex_match_simple("^(model|dataset|space|buckets?|kernels?|papers|collections|docs)/",
                                     text, G_REGEX_RAW, 0))
        return tm_fail(error, EINVAL,
                       "the types of repository that can be read are models, datasets and spaces");
    if (!text || !g_regex_match(grammar, text, 0, &match))
        return web || tm_fail(error, EINVAL,
                              "it must be hf://NS/NAME[@REVISION][/PATH], as in hf://openai-community/gpt2");
    g_autofree char *type = group(match, 1, false, "models");
    *address = (TmHubAddress){g_intern_string(type), group(match, 2, false, ""),
                              group(match, 3, true, "main"), group(match, 4, web, "")};
    if (strstr(address->id, "--") || strstr(address->id, "..") || g_str_has_suffix(address->id, ".git"))
        return tm_fail(error, EINVAL,
                       "the name of a repository has no '--' or '..', and does not end in '.git'");
    return (address->revision && tm_is_plain_path(address->revision) && address->path &&
            (!*address->path || tm_is_plain_path(address->path))) ||
           tm_fail(error, EINVAL, "its revision or its path is not UTF-8, or has an empty part, '.' or '..'");
}
