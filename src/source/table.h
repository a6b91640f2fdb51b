/* The table of source formats. */
#pragma once

#include "format/listing.h"
#include "io/file.h"

/* Tells the format by the content, and appends what the file holds. Of any other file, the error says
 * what it is. */
bool tm_source_list(TmFile *file, TmListing *listing, bool *native, GError **error);

/* tm_file_sample of any file, with all of its header if it is SafeTensors, and all of an index.
 * `sampling` gives the blocks. */
bool tm_source_sample(TmFile *file, TmSampling sampling, uint64_t *sample, GError **error);

/* For whatever is about to be relied on or replaced. */
#define TM_THOROUGH ((TmSampling){.blocks = 64, .block_size = 16384})

/* Has the rest of its header fetched soon, if it lies far away. Fails if its start cannot be read. */
bool tm_source_expect_header(TmFile *file);
