/* Reading the headers of one checkpoint's files. */
#pragma once

#include "source/checkpoint.h"
#include "source/discover.h"

/* Appends the files, tensors, metadata and warnings of `found`. */
bool tm_load(TmCheckpoint *checkpoint, TmComponent *component, const TmFound *found, TmOpening how,
             GError **error);
