/* The order of the tensors in an archive. Both orders keep each tensor aligned to its type. */
#pragma once

#include "output/item.h"

/* The bytes of which its offset must be a multiple. */
unsigned tm_item_alignment(const TmItem *item);

/* These sort an array of TmItem * whose types are chosen. */

/* As the safetensors library writes them. */
void tm_order_canonically(GPtrArray *items);

/* As the source has them, so that its blocks can be shared. A replacement of the same size takes the
 * place of its tensor, and any other goes where it moves the least. */
void tm_order_as_source(GPtrArray *items);
