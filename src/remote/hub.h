/* A repository of the Hugging Face Hub: its commit, its files, and those that the cache has. */
#pragma once

#include "io/file.h"
#include "remote/address.h"
#include "remote/state.h"

/* Fills in a site that has only its settings and tables. It lists the folder in which the path lies, and all
 * below that. With no Hub in reach, it is what the cache has of that revision. */
bool tm_hub_open(TmSite *site, const TmHubAddress *address, GError **error);

/* The cache's copy of a file, or NULL unless that is there and whole. */
TmFile *tm_hub_cached(const TmObject *object);
