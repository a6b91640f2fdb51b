/* Naming what a pickle of torch's holds. docs/formats.md gives the rules. */
#pragma once

#include "format/listing.h"
#include "format/torch/rebuild.h"

typedef bool TmTorchSink(const char *name, const TmRebuilt *tensor, void *data, GError **error);

/* Gives `sink` each tensor under each of its names, which start from `path` unless that is NULL. Numbers,
 * and the texts that the listing asks for, go into its metadata, and refusals and warnings into it too. */
bool tm_torch_walk(TmValue *root, const char *path, TmListing *listing, TmTorchSink *sink, void *data,
                   GError **error);
