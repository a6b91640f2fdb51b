/* OUTPUT.left-out, where files that could not be stored are kept. */
#pragma once

#include "vfs/core.h"

char *tm_rescue_folder(const TmVfs *vfs);

/* Moves `file` there, durably, as `path` or under a free name like it. */
bool tm_rescue(const TmVfs *vfs, const char *file, const char *path, GError **error);
