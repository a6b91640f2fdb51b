/* Adding, removing and renaming companions in the live model, and making nodes of them. */
#pragma once

#include "live/core.h"

/* Makes the file of this inode a node of the tree. Returns ESTALE if that worked. */
int tm_live_make_node(TmLive *live, TmIno ino);
