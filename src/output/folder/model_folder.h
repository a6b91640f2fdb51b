/* Preparing a model folder: of the layout's files, those that it does not hold already. */
#pragma once

#include "output/layout.h"
#include "output/state.h"

typedef struct TmModelFolder TmModelFolder;

/* The output and the layout must outlive it. With `in_place`, it holds the source. */
TmModelFolder *tm_model_folder_new(const TmOutput *output, const TmLayout *layout, bool in_place);
void tm_model_folder_free(TmModelFolder *folder);

/* Claims the source's own files there. With `all`, also any other that a publish could replace. */
bool tm_model_folder_claim(TmModelFolder *folder, bool all, GError **error);

/* `files` is from tm_layout_files. `again`: we have published it before. */
bool tm_model_folder_prepare(TmModelFolder *folder, const GArray *files, bool again, GPtrArray *notes,
                             TmProgress *progress, uint64_t *stamp, GError **error);

/* As tm_output_install. */
bool tm_model_folder_install(TmModelFolder *folder, bool *installed, GError **error);
