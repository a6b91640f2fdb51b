/* Direct reads that leave mmap working. The kernel must agree to that at the start, and sets `direct_reads`.
 */
#pragma once

#include "fuse/server.h"

/* Call the first between mounting and serving, and the second from the init operation. */
void tm_direct_prepare(TmServer *server);
void tm_direct_ask(TmServer *server, struct fuse_conn_info *connection);
