/* Preparing a model folder: of the layout's files, those that it does not hold already. Every other file that
 * is ours goes, and every file that is not stays. */
#pragma once

#include "output/new_file.h"
#include "output/state.h"

/* Enters the source's own files there in the manifest. With `all`, also any other that a publish could
 * replace. */
bool tm_folder_claim(TmOutput *output, bool all, GError **error);

/* `files` is from tm_layout_files. */
bool tm_folder_prepare(TmOutput *output, const GPtrArray *files, GPtrArray *notes, TmProgress *progress,
                       GError **error);
