/* Finding out what a crash has left of the blobs. */
#pragma once

#include "stage/blob.h"

/* `named` is from a replay of a journal of this version. Syncs the blobs that are in use, and gives each its
 * true size and sum. One that is not as the journal vouched is vouched no more, and unfinished. */
bool tm_blobs_verify(TmBlobs *blobs, GHashTable *named, uint64_t version, GError **error);
