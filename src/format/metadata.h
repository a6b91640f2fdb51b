/* Metadata: a GTree from strings to strings, in the order of the keys' bytes. */
#pragma once

#include "format/json.h"

#define TM_METADATA_KEY "__metadata__"
#define TM_METADATA_FILE "__metadata__.json"

GTree *tm_metadata_new(void);

/* Reads the object at the cursor of a SafeTensors header. A value that is not a string is kept
 * as its JSON text. Returns whether there was such a value. */
bool tm_metadata_read(TmJson *json, GTree *metadata);

/* Parses a file that a user wrote. Numbers and booleans become strings; other values are errors. */
GTree *tm_metadata_parse(GBytes *file, GError **error);

void tm_metadata_append_compact(GString *out, GTree *metadata);

/* The contents of __metadata__.json. */
GBytes *tm_metadata_format(GTree *metadata);

bool tm_metadata_equal(GTree *a, GTree *b);

/* Adds the keys that `into` lacks. Returns a key whose values differ, or NULL. */
const char *tm_metadata_merge(GTree *into, GTree *from);

// NOLINTBEGIN(bugprone-macro-parentheses): `entry` is declared here
#define TM_METADATA_FOREACH(entry, metadata) \
    for (GTreeNode *entry = g_tree_node_first(metadata); entry; (entry) = g_tree_node_next(entry))
// NOLINTEND(bugprone-macro-parentheses)
