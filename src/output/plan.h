/* All that goes into an output, but for the source's companions. */
#pragma once

#include "output/item.h"

/* A companion that the user wrote, or one of the source's that the user removed. */
typedef struct {
    char *path;
    TmRange range; /* of no file, for a removal */
    uint64_t id;   /* as for an item */
    mode_t readers;
} TmWrittenFile;

typedef struct {
    GArray *items;       /* of TmItem, by name */
    GPtrArray *metadata; /* of GTree: each component's */
    GArray *files;       /* of TmWrittenFile */
    mode_t readers;      /* of the files that give it tensors or metadata, besides the source */
} TmContents;

/* With no items and no files, and empty metadata for this many components. */
TmContents tm_contents_new(size_t components);
void tm_contents_clear(TmContents *contents);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmContents, tm_contents_clear)

/* Takes a reference. */
void tm_contents_set_metadata(TmContents *contents, size_t component, GTree *metadata);

/* NULL if there is none. */
const TmItem *tm_contents_find(const TmContents *contents, const char *name);
const TmWrittenFile *tm_contents_file(const TmContents *contents, const char *path);
