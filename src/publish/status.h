/* What `status` shows. docs/commands.md lists the fields. */
#pragma once

#include "format/cjson.h"
#include "publish/state.h"

cJSON *tm_session_status(TmSession *session);
