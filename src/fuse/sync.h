/* An fsync of the mount's root publishes.
 *
 * The kernel locks a folder for as long as its fsync lasts, so that nobody can list it or look a name
 * up. But not while it is being opened, and so for sync(1) the publish takes place then. */
#pragma once

#include "fuse/server.h"

/* Set in the file handle of a folder that was published at opening. */
#define TM_FH_PUBLISHED UINT64_C(1)

/* Whether an fsync of this folder by this caller would publish. */
bool tm_sync_publishes(fuse_req_t req, fuse_ino_t ino);

/* Whether the caller is sync(1), opening its argument. */
bool tm_sync_is_coming(fuse_req_t req, const struct fuse_file_info *info);

/* Publishes on a thread of its own, and then answers: the opening of `opened`, or an fsync if that is NULL.
 */
void tm_sync_start(fuse_req_t req, const struct fuse_file_info *opened);
