/* What users write for a remote source. */
#pragma once

#include "format/error.h"

/* Whether it begins with hf://, http:// or https://. */
bool tm_is_remote(const char *source);

/* A source as it may be shown: a URL loses its user, password, query and fragment. */
char *tm_source_shown(const char *source);

typedef struct {
    const char *type; /* "models", "datasets" or "spaces"; NULL if it is not on the Hub */
    char *id;         /* NS/NAME */
    char *revision;
    char *path; /* "" for all of it */
} TmHubAddress;

void tm_hub_address_clear(TmHubAddress *address);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmHubAddress, tm_hub_address_clear)

/* Reads hf://… or one of the Hub's web addresses. Any other URL leaves the type NULL. */
bool tm_hub_address_read(const char *source, const char *endpoint, TmHubAddress *address, GError **error);

bool tm_is_commit(const char *revision);

/* Whether a path that a server or a user gives is UTF-8, and made of proper names alone. */
bool tm_is_plain_path(const char *path);
