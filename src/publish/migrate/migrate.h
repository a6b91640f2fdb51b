/* Work folders of earlier releases. Only this folder knows them; docs/work-folder.md says how they differ. */
#pragma once

#include "publish/state.h"

/* If the stage has a journal of an earlier version, starts the session from that and rewrites it. A resume
 * that is refused leaves it as it was. */
bool tm_migrate(TmSession *session, GError **error);
