/* An fsync of the mount's root publishes, as far as tm_session_sync allows. */
#pragma once

#include "fuse/server.h"

/* Whether an fsync of this folder by this caller would publish. */
bool tm_sync_publishes(fuse_req_t req, fuse_ino_t ino);

/* Publishes on a thread of its own, and then answers the fsync. */
void tm_sync_start(fuse_req_t req);
