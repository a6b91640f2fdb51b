/* The table of source formats. */
#pragma once

#include "format/listing.h"
#include "io/file.h"

/* Whether a file in a folder counts as a checkpoint by its name. */
bool tm_is_source_name(const char *name);

/* Tells the format by the content, and appends what the file holds. Of any other file, the error says
 * what it is. */
bool tm_source_list(TmFile *file, TmListing *listing, GError **error);
