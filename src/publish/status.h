/* What `status` shows. docs/commands.md lists the fields. */
#pragma once

#include "publish/state.h"

#include <cJSON.h>

cJSON *tm_session_status(TmSession *session);
