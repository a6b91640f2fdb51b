/* The files and folders that a model's own files name: its code, and its modules or components. */
#pragma once

#include "format/error.h"

/* Paths are below `root`, and a folder's ends in a slash. What is named need not exist. */
typedef struct {
    const char *root;
    GHashTable *named;
    GHashTable *ways;    /* the folders on the way to those */
    GHashTable *modules; /* the folders that a modules.json names -> whether their loader takes shards */
} TmMentions;

/* Adds what the file `name` in `folder` names. One that is not as its loader expects names nothing. */
bool tm_mentions_read(const TmMentions *mentions, const char *folder, const char *name, GError **error);
