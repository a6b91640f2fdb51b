/* Asking the disk about blobs.
 *
 * Linux reports a failed writeback once, and then calls the pages clean. So a blob that fails here is
 * damaged for good. These release `lock` meanwhile, and skip blobs that are durable in a file of their own.
 */
#pragma once

#include "stage/stage.h"

/* Fails if the disk has lost a part of one of these. It starts no writing. */
bool tm_blobs_check(TmStage *stage, TmBlob *const *blobs, size_t count, pthread_mutex_t *lock,
                    GError **error);

/* Also puts them on the disk. */
bool tm_blobs_sync(TmStage *stage, TmBlob *const *blobs, size_t count, pthread_mutex_t *lock, GError **error);

/* Does that with whole versions, which are then durable. */
bool tm_blobs_secure(TmStage *stage, TmBlob *const *blobs, size_t count, pthread_mutex_t *lock,
                     GError **error);
