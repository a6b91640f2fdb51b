/* Writing an image that is about to take the place of another file. */
#pragma once

#include "output/image.h"
#include "output/state.h"

/* Writes and syncs `path`, for these readers. If the output has a file of this name, the new one gets a stamp
 * that differs from its stamp, and its mode. Under --force that may be any file, so the readers limit it. */
bool tm_write_replacement(const char *path, const TmOutput *output, const char *name, const TmImage *image,
                          mode_t readers, TmProgress *progress, GError **error);

/* The stamp of a file, through links; 0 if there is none. */
bool tm_stamp_path(const char *path, uint64_t *stamp, GError **error);
