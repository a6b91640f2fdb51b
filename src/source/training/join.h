/* Making whole tensors of the tiles that ranks have saved (tensor/encodings/tiled.h). */
#pragma once

#include "source/checkpoint.h"

/* Replaces all tiles of one name with one tensor, or else with a refusal. Replicas count once; with `salvage`
 * they may differ, and the first is taken. */
bool tm_join(TmCheckpoint *checkpoint, bool salvage, GError **error);
