/* Copying an image into a file. */
#pragma once

#include "output/image.h"

/* `fd` is an empty file, and is not synced. Clones the blocks that it can, and sets the loss of the items
 * that it converts. Unless `sum` is NULL it gets the checksum as in TmMaking, which a clone leaves unknown.
 */
bool tm_image_write(const TmImage *image, int fd, uint64_t *sum, TmProgress *progress, GError **error);

/* Only sets the loss. */
bool tm_image_measure(const TmImage *image, TmProgress *progress, GError **error);
