/* Taking a mount point and giving it back, with no harm to any other mount there. */
#pragma once

#include "fuse/server.h"

/* Clears a dead mount of ours there, and refuses a live one. */
bool tm_point_check(const char *path, GError **error);

/* Mounts, and fills in server->mount. Sets *made if it made the folder and nobody else is about to use it. */
bool tm_point_mount(TmServer *server, bool *made, GError **error);

/* Whether the last copy of the mount is gone, so that no file in it can be open. */
bool tm_point_is_deserted(TmServer *server);

/* Unmounts if our mount is still the top one there, and ends the connection. */
void tm_point_leave(TmServer *server);
