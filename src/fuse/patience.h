/* How long the daemon's workers wait for a server. */
#pragma once

#include "fuse/server.h"
#include "io/patience.h"

/* A worker: until the mount ends. */
TmPatience tm_patience_of_worker(TmServer *server);

/* To the end of a block that serves this request: until then, or until its caller is told to end. */
#define TM_SERVING(req) \
    G_GNUC_UNUSED g_auto(TmOuterPatience) outer = tm_patience_set(tm_patience_of_request(req))

typedef TmPatience TmOuterPatience;
TmPatience tm_patience_of_request(fuse_req_t req);

static inline void tm_patience_restore(const TmPatience *outer)
{
    tm_patience_set(*outer);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmOuterPatience, tm_patience_restore)
