/* OUTPUT.left-out, where files that could not be stored are kept. */
#pragma once

#include "io/io.h"

char *tm_rescue_folder(const char *output);

/* Moves `file` there, durably, as `path` or under a free name like it. Only `readers` get to it. */
bool tm_rescue(const char *output, const char *file, const char *path, mode_t readers, GError **error);
