/* What `status` shows. docs/commands.md lists the fields. */
#pragma once

#include "publish/publisher.h"
#include "publish/start.h"

#include <cJSON.h>

/* `publisher` is NULL for a read-only mount. */
cJSON *tm_status(const TmStart *start, TmPublisher *publisher);
