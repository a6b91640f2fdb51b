/* The start of a mount: with a new work folder, with the one that an earlier mount left, or with none. */
#pragma once

#include "publish/state.h"

/* Opens the source and makes the tree, for the output and the stage that it has, if any. The caller frees
 * them even after a failure. */
bool tm_start(TmSession *session, GError **error);
