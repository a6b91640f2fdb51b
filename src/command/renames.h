/* Pairing removed tensors with added ones that have the same content. */
#pragma once

#include "format/tensor.h"
#include "io/progress.h"

/* Both are arrays of tensors. Gives each removed one that has a partner, and then that partner. Among several
 * with one content, they pair in the order given. */
GPtrArray *tm_find_renames(const GPtrArray *removed, const GPtrArray *added, TmProgress *progress,
                           GError **error);
