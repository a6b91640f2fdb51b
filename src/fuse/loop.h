/* The threads that serve requests.
 *
 * A client that reads or writes a file mostly has one request under way, and waking a thread for each costs
 * more than serving it. So one thread at a time *listens*, and goes on doing so after it has served a
 * request, polling for a moment before it sleeps. Another takes over only if more requests wait, or one takes
 * long. */
#pragma once

#include "fuse/server.h"

/* Returns when the connection ends or `stop` is readable, once every request under way is answered. Gives 0
 * or an errno. */
int tm_loop_run(TmServer *server);
