/* The order of the tensors in an archive. */
#pragma once

#include "output/item.h"

/* The bytes of which its offset must be a multiple. */
unsigned tm_item_alignment(const TmItem *item);

/* These sort an array of TmItem * whose types are chosen. */

/* As the safetensors library writes them, which aligns each to its type. */
void tm_order_canonically(GPtrArray *items);

/* As the source has them, so that its blocks can be shared, and aligned. A replacement of the same size takes
 * the place of its tensor, and any other goes where it moves the least. */
void tm_order_as_source(GPtrArray *items);

/* As they were written. Each must have a slot. */
void tm_order_as_piled(GPtrArray *items);
