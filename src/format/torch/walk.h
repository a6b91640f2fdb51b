/* Naming what a pickle of torch's holds. docs/formats.md gives the rules. */
#pragma once

#include "format/listing.h"
#include "format/torch/rebuild.h"

typedef bool TmTorchSink(const char *name, const TmRebuilt *tensor, void *data, GError **error);

/* Gives `sink` each tensor under each of its names, which start from `path` unless that is NULL. Numbers and
 * texts go into the listing's metadata, and so do its refusals and warnings into the listing. */
bool tm_torch_walk(TmValue *root, const char *path, TmListing *listing, TmTorchSink *sink, void *data,
                   GError **error);
