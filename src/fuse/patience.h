/* How long the daemon's workers wait for a server. */
#pragma once

#include "fuse/server.h"
#include "io/patience.h"

/* A worker: until the mount ends. */
TmPatience tm_patience_of_worker(TmServer *server);

/* While it serves this request: until then, or until its caller is told to end. */
TmPatience tm_patience_of_request(fuse_req_t req);
