/* Installing an output that is also the source.
 *
 * The mount goes on reading the old file through its descriptor, but a resume will find only the
 * new one. So a second journal, which describes the same tree in terms of the new archive, is made
 * durable first. A resume picks the journal whose base has the output's stamp. */
#pragma once

#include "publish/plan.h"

/* Expects both locks held, and releases `lock` while it waits for the disk. */
bool tm_rebase(TmVfs *vfs, const TmPlan *plan, uint64_t stamp, bool synced, bool *installed, GError **error);
