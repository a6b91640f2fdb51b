/* Writing a file that is about to take the place of another. */
#pragma once

#include "output/new_file.h"
#include "output/state.h"

/* Writes it at `path`, or links its pile there, and syncs it, and enters it in the manifest and among the
 * fresh. If the output has a file of its name, it gets a stamp that differs from that one's, and its mode.
 * Under --force that may be any file, so the readers limit it. */
bool tm_write_replacement(TmOutput *output, const TmNewFile *file, const char *path, TmMaking making,
                          TmProgress *progress, GError **error);
