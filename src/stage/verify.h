/* Finding out what a crash has left of the blobs. */
#pragma once

#include "stage/blob.h"

/* `named` is from a replay. Syncs the blobs that are in use, and gives each its
 * true size and sum. It is then durable if it is as the journal says, or else unfinished. */
bool tm_blobs_verify(TmBlobs *blobs, GHashTable *named, GError **error);
