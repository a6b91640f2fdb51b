/* The tensors of a pickle of torch's, wherever their storages lie. */
#pragma once

#include "format/listing.h"
#include "format/torch/pickle.h"
#include "source/formats/members.h"

/* Finds the storage of this key. If it fails, the tensors in it are refused for that reason. */
typedef bool TmStorageFinder(const char *key, TmStretch *stretch, void *data, GError **why);

typedef struct {
    TmStorageFinder *find;
    void *data;
    uint64_t bytes; /* of all of them */
    bool abridged;  /* the pickle is, and `bytes` is the size of its file */
} TmStorages;

/* `path` is as for tm_torch_walk. */
bool tm_pickled_list(TmValue *root, const char *path, TmStorages storages, TmListing *listing,
                     GError **error);
