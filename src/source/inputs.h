/* Sorting out what `pack` is given: .npy files, folders of them, metadata files and checkpoints. */
#pragma once

#include "format/names.h"
#include "format/npy/npy.h"
#include "io/file.h"

typedef struct {
    TmNpy npy;
    char *name;
    guint input; /* the index of the path that gave it */
} TmNpyInput;

typedef struct {
    GPtrArray *arrays;      /* of TmNpyInput */
    GPtrArray *checkpoints; /* their paths */
    GArray *given_as;       /* of guint: the index of each among the paths */
    GPtrArray *left_out;    /* paths of files in those folders that are no tensors */
    GTree *metadata;
    mode_t readers;        /* of the arrays and the metadata files */
    mode_t folder_readers; /* of their folders, or else of themselves */
    guint at;              /* the index of the path that is being added */
    TmNames names;
    const char *output;
    bool to_folder;
} TmInputs;

/* `paths` ends in NULL. Reads only headers, and keeps no .npy file open. */
bool tm_inputs_gather(TmInputs *inputs, char *const *paths, const char *output, bool to_folder, bool tree,
                      GError **error);
void tm_inputs_clear(TmInputs *inputs);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmInputs, tm_inputs_clear)
