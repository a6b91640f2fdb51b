/* The settings with which servers are asked, as the environment gives them when a source is opened. */
#pragma once

#include "format/error.h"

#include <stdint.h>

typedef struct {
    char *endpoint; /* the Hub's URL, with no final slash */
    char *cache;    /* the folder of the Hugging Face cache */
    bool offline;
    char *token;      /* from a variable; or NULL */
    char *token_path; /* read anew for each request, as a login renews it; or NULL */
    char *ca_file;    /* these three may be NULL */
    char *ca_folder;
    char *http_proxy;   /* only where libcurl would overlook it */
    int64_t listing_us; /* how long an answer may stall */
    int64_t download_us;
    unsigned retries;
} TmWeb;

bool tm_web_read(TmWeb *web, GError **error);
void tm_web_clear(TmWeb *web);

/* NULL if there is none. */
char *tm_web_token(const TmWeb *web);

/* "https://host:443", or NULL unless it is an HTTP or HTTPS URL with a host. */
char *tm_url_origin(const char *url);

/* Whether the URL has the scheme, host and port of the endpoint. */
bool tm_web_is_hub(const TmWeb *web, const char *url);
