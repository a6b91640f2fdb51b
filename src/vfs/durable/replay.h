/* Playing a journal's records onto the source's tree. */
#pragma once

#include "vfs/core.h"

/* `named` gets a reference to each blob that the records name, by file name. No blob's file is looked at. */
bool tm_replay(TmVfs *vfs, TmJournal *journal, TmBlobs *blobs, GHashTable *named, GError **error);
