/* mv, tar and editors take a file away before they write its successor. This remembers what was at a
 * path, so that the successor still counts as an overwrite. */
#pragma once

#include "vfs/tree.h"

typedef struct {
    GHashTable *contents; /* path -> the TmContent that a new file there would replace */
    char *with_blob;      /* the one such path whose content may hold a blob that is not promised */
} TmRemoved;

TmRemoved tm_removed_new(void);
void tm_removed_clear(TmRemoved *removed);

void tm_removed_remember(TmRemoved *removed, const char *path, TmContent fallback);
TmContent tm_removed_recall(const TmRemoved *removed, const char *path);

/* Call after any new name: it frees the disk space of a remembered blob, unless that is promised. */
void tm_removed_settle(TmRemoved *removed, const char *path);

/* A publish makes removals final. With `keep_types` the types are still remembered. */
void tm_removed_forget(TmRemoved *removed, bool keep_types);
