/* Installing an output that is also the source.
 *
 * The mount goes on reading the old file through its descriptor,
 * but a resume will find only the new one. So a draft, which describes the same tree in terms of the
 * new archive, is made durable first. A resume picks the journal whose base has the output's stamp. */
#pragma once

#include "output/output.h"
#include "vfs/plan.h"

/* Expects both locks held, and releases the vfs's while it waits
 * for the disk. */
bool tm_rebase(TmVfs *vfs, TmOutput *output, TmBase base, const TmPlan *plan, uint64_t stamp, bool synced,
               bool *installed, GError **error);
