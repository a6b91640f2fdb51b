/* The checksum of a file's bytes. Journals hold it, so it is a stored format: docs/work-folder.md.
 *
 * It is a sum over positions, in which zeros count nothing. So pieces add up in any order, and an
 * overwrite is a subtraction and an addition. It finds accidents, not forgeries. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The share of the bytes that lie at `offset`. */
uint64_t tm_sum(const void *data, size_t size, uint64_t offset);
