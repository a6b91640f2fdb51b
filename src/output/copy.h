/* Copying an image into a file. */
#pragma once

#include "output/image.h"

/* `fd` is an empty file, and is not synced. Clones the blocks that it can, and sets the loss of the items
 * that it converts. */
bool tm_image_write(const TmImage *image, int fd, TmProgress *progress, GError **error);

/* Only sets the loss. */
bool tm_image_measure(const TmImage *image, TmProgress *progress, GError **error);
