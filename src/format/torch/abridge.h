/* A pickle of any size, made small by leaving its long bytes in the file (format/torch/bytes.h). */
#pragma once

#include "format/torch/pickle.h"

typedef struct {
    bool (*read)(void *data, void *out, size_t size, uint64_t offset, GError **error);
    void *data;
    uint64_t size;
} TmPickleFile;

/* Sets *end to where the pickle ends in the file. Damage is left for tm_unpickle to find. */
GBytes *tm_pickle_abridge(TmPickleFile file, uint64_t *end, GError **error);
