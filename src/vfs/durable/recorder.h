/* Telling the journal of the tree. A change is recorded first, and made only if that worked. */
#pragma once

#include "vfs/core.h"

enum { TM_ATTR_FIELDS = 9, TM_STATE_FIELDS = TM_ATTR_FIELDS + 5 };

/* The file or folder at `path` now has this state. It came from `from` unless that is NULL. */
bool tm_recorder_put(TmVfs *vfs, const char *from, const char *path, TmAttrs attrs, TmContent content,
                     GError **error);

/* The same for a node. Does nothing if it has been removed. */
bool tm_recorder_node(TmVfs *vfs, const TmNode *node, TmAttrs attrs, TmContent content, GError **error);

/* Records the whole tree in the next journal, whose base has these names for the origins. */
bool tm_recorder_tree(const TmVfs *vfs, const TmAliases *aliases, TmJournal *next, GError **error);

/* NULL if the base does not hold it. */
const char *tm_alias_of(const TmVfs *vfs, const TmAliases *aliases, TmOrigin origin);
