/* Telling a file that we published from one that another program has put in its place.
 *
 * Its time cannot: touch changes that, and so does a caching filesystem when it uploads. */
#pragma once

#include "io/io.h"

/* A checksum of the file's size and of blocks spread over it; "" if there is no file. */
char *tm_sample_file(const char *path, GError **error);
