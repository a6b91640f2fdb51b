/* --merge: each tensor of a checkpoint becomes the merge of itself and its namesakes in others. */
#pragma once

#include "source/checkpoint.h"

/* `checkpoint` is the base, or else the first source. Tensors pair up by the names that the selection gives
 * them, and those that it leaves out need no partner. */
bool tm_merge(TmCheckpoint *checkpoint, TmCheckpoint *const *others, size_t count, TmOpening how,
              GError **error);
