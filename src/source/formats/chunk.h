/* What torch.save has written into a part of a file, as a distributed checkpoint has it for each chunk. */
#pragma once

#include "format/listing.h"
#include "tensor/encoding.h"

/* Appends what it holds, with its file. `path` is as for tm_torch_walk. */
bool tm_chunk_list(TmRange bytes, const char *path, TmListing *listing, GError **error);

/* For a tensor whose offset is that of such an archive with only it inside. Chunks are too many to look into
 * at opening, so the first read does that. */
TmEncoding *tm_encoding_chunk(uint64_t length);
