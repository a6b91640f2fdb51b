/* The header of a .npy file on disk. */
#pragma once

#include "format/npy/npy.h"
#include "io/file.h"

/* Fails only if the file cannot be read. Otherwise `npy` is filled in, or *problem is set and
 * *result tells a short header from a bad one. */
bool tm_npy_file_parse(TmFile *file, uint64_t size, TmNpy *npy, TmNpyResult *result, GError **problem,
                       GError **error);

void tm_npy_file_clear(TmNpy *npy);

/* The encoding of a payload with this header, whose bytes `inner` gives. */
TmEncoding *tm_npy_encoding(const TmNpy *npy, TmEncoding *inner);
