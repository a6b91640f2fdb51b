/* Writing an image that is about to take the place of another file. */
#pragma once

#include "output/image.h"

/* Writes and syncs `path`. If a file exists at `replaced`, the new one gets its mode and
 * a stamp that differs from its stamp. */
bool tm_write_replacement(const char *path, const char *replaced, const TmImage *image, TmProgress *progress,
                          GError **error);

/* The stamp of a file, through links; 0 if there is none. */
bool tm_stamp_path(const char *path, uint64_t *stamp, GError **error);
