/* Whether a command may write its output, and on what terms. For a mount and `pack` alike. */
#pragma once

#include "io/log.h"
#include "output/output.h"
#include "publish/config.h"

/* Finds whether the output is the source, and refuses what would destroy or mislead. Work that was `begun`
 * may go on whatever the output's name and place. */
bool tm_admit(TmOutput *output, const TmConfig *config, const TmCheckpoint *source, bool begun,
              GError **error);

/* Logs what the user should hear before anything is written. */
void tm_advise(const TmOutput *output, const TmConfig *config, const TmCheckpoint *source, TmLog *log);
