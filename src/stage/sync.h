/* Asking the disk about blobs.
 *
 * Linux reports a failed writeback once, and then calls the pages clean. So a blob that fails here is
 * damaged for good. Both functions release `lock` meanwhile, and skip blobs that are synced. */
#pragma once

#include "stage/stage.h"

/* Fails if the disk has lost a part of one of these. It starts no writing. */
bool tm_blobs_check(TmStage *stage, TmBlob *const *blobs, size_t count, pthread_mutex_t *lock,
                    GError **error);

/* Also puts them on the disk. */
bool tm_blobs_sync(TmStage *stage, TmBlob *const *blobs, size_t count, pthread_mutex_t *lock, GError **error);

/* Makes sealed blobs precious, and records those that are synced as durable. */
void tm_blobs_promise(TmStage *stage, TmBlob *const *blobs, size_t count);
