/* The start of a mount: with a new work folder, with the one that an earlier mount left, or with none. */
#pragma once

#include "publish/state.h"

/* Takes `config` and `log`, and fills in the rest. The caller frees that even after a failure. */
bool tm_start(TmSession *session, GError **error);
