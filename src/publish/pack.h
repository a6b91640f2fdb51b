/* `pack`: the way of its one plan to the output. */
#pragma once

#include "io/log.h"
#include "publish/gather.h"
#include "publish/report.h"

/* A `rehearsal` writes nothing. The report comes once the output has been let go. */
bool tm_pack_write(TmPack *pack, TmLog *log, TmProgress *progress, bool rehearsal, TmReport *report,
                   GError **error);
