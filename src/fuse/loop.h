/* The threads that serve requests.
 *
 * A client that reads or writes a file mostly has one request under way, and waking a thread for each costs
 * more than serving it. So one thread at a time *listens*, and goes on doing so after it has served a
 * request, polling for a moment before it sleeps. Another takes over only if more requests wait, or one takes
 * long.
 *
 * The kernel's read-ahead in the live model is a *stream*: short reads, several at a time, for a loader that
 * wants every core itself. Polling or handing over would take time from it. So up to one thread for each core
 * serves a stream. Each sleeps until the next request, and then waits its turn for a core. */
#pragma once

#include "fuse/server.h"

/* Returns when the connection ends or `stop` is readable, once every request under way is answered. Gives 0
 * or an errno. */
int tm_loop_run(TmServer *server);
