/* Whether a command may write its output, and on what terms. For a mount and `pack` alike. */
#pragma once

#include "io/log.h"
#include "output/output.h"
#include "publish/config.h"

/* Finds whether the output is the source, and refuses what would destroy or mislead. Work that was `begun`
 * may go on whatever the output's name and place. */
bool tm_admit(TmOutput *output, const TmConfig *config, const TmCheckpoint *source, bool begun,
              GError **error);

/* Lays it out for the source, which must outlive it, and enters in its manifest what may be replaced, unless
 * a `resumed` mount has done so. Logs what the user should hear before anything is written. */
bool tm_take_output(TmOutput *output, const TmConfig *config, const TmCheckpoint *source, bool resumed,
                    TmLog *log, GError **error);
