/* The start of a writable mount: a new work folder, or the one that an earlier mount left. */
#pragma once

#include "vfs/core.h"

/* Opens the output and the source, builds the tree, and leaves the journal ready. */
bool tm_session_open(TmVfs *vfs, GError **error);

/* Opens these sources in place of any that are open, and builds no tree. */
bool tm_session_open_sources(TmVfs *vfs, const char *const *sources, GError **error);

/* Empties the work folder, the journal first. */
bool tm_session_erase(TmVfs *vfs, GError **error);
